//! The arrays of counts, displacements and datatypes that the `v` and `w` forms take.

use mpi::ffi::*;

use crate::log::Reason;

/// One of the arrays of counts or displacements that MPI takes.
#[derive(Clone, Copy)]
pub struct List {
    pub(super) start: *const u8,
    has_64_bits: bool,
}

impl List {
    /// # Safety
    /// While the list is used, the pointer must be null or lead to a signed integer of 32 or 64 bits for each rank.
    #[inline]
    pub unsafe fn new<T>(start: *const T) -> Self {
        Self { start: start.cast(), has_64_bits: size_of::<T>() == 8 }
    }

    /// A missing array reads as negative numbers, which are invalid counts.
    ///
    /// # Safety
    /// There must be such a rank.
    #[inline]
    pub unsafe fn get(self, rank: usize) -> i64 {
        // SAFETY: `new` was promised an integer of this width for each rank.
        unsafe {
            match self.has_64_bits {
                _ if self.start.is_null() => -1,
                true => *self.start.cast::<i64>().add(rank),
                false => (*self.start.cast::<i32>().add(rank)).into(),
            }
        }
    }
}

/// One of the arrays of datatypes that the `w` forms take.
#[derive(Clone, Copy)]
pub enum TypeList {
    C(*const MPI_Datatype),
    #[cfg(open_mpi)]
    Fortran(*const std::ffi::c_int),
}

impl From<*const MPI_Datatype> for TypeList {
    fn from(start: *const MPI_Datatype) -> Self {
        Self::C(start)
    }
}

impl TypeList {
    /// # Safety
    /// The array must be null, or have such an entry.
    pub(super) unsafe fn get(self, block: usize) -> Result<MPI_Datatype, Reason> {
        // SAFETY: the caller promises it.
        unsafe {
            match self {
                Self::C(start) if start.is_null() => Err(Reason::Invalid),
                Self::C(start) => Ok(*start.add(block)),
                #[cfg(open_mpi)]
                Self::Fortran(start) => Ok(RSMPI_Type_f2c(*start.add(block))),
            }
        }
    }
}

/// The sum of a list's counts, unless one is negative or it overflows.
///
/// # Safety
/// The list must be one of that many ranks.
pub unsafe fn sum_of_counts(counts: List, ranks: usize) -> Option<i64> {
    // SAFETY: the caller promises it.
    let mut counts = (0..ranks).map(|rank| unsafe { counts.get(rank) });
    counts.try_fold(0_i64, |sum, count| sum.checked_add(count).filter(|_| count >= 0))
}
