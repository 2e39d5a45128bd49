//! The program's buffers as consecutive bytes, which is how ranks with different datatypes agree.
//!
//! A buffer is one block of elements, or a block for each rank. Where its memory cannot be used as it is, because it
//! has irregular gaps, is misaligned or is on a GPU, its data is staged: copied to or from plain memory.

mod copying;
mod lists;
mod retained;

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;

use goalc::schedule;
use mpi::ffi::*;

use crate::log::Reason;
use crate::{gpu, strides};
pub use copying::{Staging, staging};
pub use lists::{List, TypeList, sum_of_counts};
pub use retained::Retained;

/// What MPI's reductions take a type for. It is repeated in `shim.c`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
#[expect(dead_code, reason = "the shim makes them")]
pub enum Kind {
    Other,
    Signed,
    Unsigned,
    Real,
    Complex,
    Byte,
    Logical,
    /// A value and its location.
    Pair,
}

/// What goalc needs to know of a datatype. It is asked anew in each call, as a freed type's handle is used again.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Layout {
    /// The bytes of data in an element. Negative if there is no such type.
    pub size: i64,
    extent: i64,
    /// The offset of an element's first byte.
    true_lower_bound: i64,
    pub kind: Kind,
    /// Whether an array of it is its bytes, in order and without gaps.
    pub is_dense: bool,
}

impl Layout {
    /// Whether cutting an array of it at any large power of two cuts between elements.
    pub fn is_like_bytes(&self) -> bool {
        self.is_dense && matches!(self.size, 1 | 2 | 4 | 8 | 16)
    }
}

unsafe extern "C" {
    safe static goalc_in_place: *const c_void;
    safe static goalc_packed: MPI_Datatype;
    fn goalc_describe(datatype: MPI_Datatype, layout: *mut Layout);
}

/// `MPI_IN_PLACE`.
#[inline]
pub fn in_place() -> *const c_void {
    goalc_in_place
}

/// Where a buffer's blocks lie, in elements.
#[derive(Clone, Copy)]
enum Placement {
    /// Each has this count, and follows the one before.
    Equal(i64),
    /// As the lists say, from the entry of rank `first` on.
    Listed { counts: List, displacements: List, first: usize },
}

/// Memory that is valid for as long as this is used.
#[derive(Clone, Copy)]
pub struct Buffer {
    start: *mut u8,
    pub datatype: MPI_Datatype,
    pub layout: Layout,
    /// Of the data in all blocks.
    pub bytes: usize,
    pub num_blocks: usize,
    placement: Placement,
    pub is_on_gpu: bool,
    /// Whether its layout's size includes padding, which is the program's and must stay as it is.
    pub is_padded: bool,
}

/// The bytes of data in `MPI_DOUBLE_INT` and `MPI_LONG_INT`.
const PADDED_PAIR_BYTES: usize = 12;

/// Bytes from which a buffer with regular gaps is worth a plan for its own strides. Fewer are staged within the cache.
const STRIDED_BYTES: usize = 32 << 10;

impl Buffer {
    /// A block of `count` elements.
    ///
    /// # Safety
    /// While the buffer is used, the arguments must describe memory as MPI requires of a collective's.
    #[inline(always)]
    pub unsafe fn new(start: *const c_void, count: i64, datatype: MPI_Datatype) -> Result<Self, Reason> {
        // SAFETY: the caller promises it.
        unsafe { Self::equal_blocks(start, count, datatype, 1) }
    }

    /// Blocks of `count` elements each.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    #[inline(always)]
    pub unsafe fn equal_blocks(
        start: *const c_void,
        count: i64,
        datatype: MPI_Datatype,
        num_blocks: usize,
    ) -> Result<Self, Reason> {
        let total = count.checked_mul(num_blocks as i64).ok_or(Reason::Invalid)?;
        // SAFETY: the caller promises it.
        unsafe { Self { num_blocks, placement: Placement::Equal(count), ..Self::typed(datatype) }.at(start, total) }
    }

    /// The blocks of a `v` form.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    pub unsafe fn listed_blocks(
        start: *const c_void,
        counts: List,
        displacements: List,
        datatype: MPI_Datatype,
        num_blocks: usize,
    ) -> Result<Self, Reason> {
        // SAFETY: the caller promises it, and the lists have an entry for each block.
        unsafe {
            let total = sum_of_counts(counts, num_blocks).filter(|_| !displacements.start.is_null());
            let placement = Placement::Listed { counts, displacements, first: 0 };
            Self { num_blocks, placement, ..Self::typed(datatype) }.at(start, total.ok_or(Reason::Invalid)?)
        }
    }

    /// The blocks of a `w` form, each with a datatype of its own and a displacement in bytes.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    pub unsafe fn typed_blocks(
        start: *const c_void,
        (counts, displacements, datatypes): (List, List, TypeList),
        num_blocks: usize,
    ) -> Result<Vec<Self>, Reason> {
        // SAFETY: the caller promises it, and the lists have an entry for each block.
        let block = |block| unsafe {
            match counts.get(block) {
                _ if displacements.start.is_null() => Err(Reason::Invalid),
                0 => Ok(Self::empty()),
                count => Self::new(
                    start.wrapping_byte_offset(displacements.get(block) as isize),
                    count,
                    datatypes.get(block)?,
                ),
            }
        };
        (0..num_blocks).map(block).collect()
    }

    /// A block of `count` elements of this buffer's datatype, somewhere else.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    #[inline(always)]
    pub unsafe fn like(&self, start: *const c_void, count: i64) -> Result<Self, Reason> {
        // SAFETY: the caller promises it.
        unsafe { Self { num_blocks: 1, placement: Placement::Equal(count), ..*self }.at(start, count) }
    }

    /// A block of plain bytes.
    ///
    /// # Safety
    /// They must be valid while the buffer is used.
    #[inline]
    pub unsafe fn of_bytes(start: *mut u8, bytes: usize) -> Self {
        let layout = Layout { size: 1, extent: 1, true_lower_bound: 0, kind: Kind::Other, is_dense: true };
        // SAFETY: it is a constant of the MPI library.
        let datatype = unsafe { RSMPI_UINT8_T };
        let placement = Placement::Equal(bytes as i64);
        Self { start, datatype, layout, bytes, num_blocks: 1, placement, is_on_gpu: false, is_padded: false }
    }

    /// Stands for a buffer that MPI ignores on this rank.
    #[inline]
    pub fn empty() -> Self {
        // SAFETY: it has no bytes.
        unsafe { Self::of_bytes(std::ptr::dangling_mut::<u64>().cast(), 0) }
    }

    /// # Safety
    /// The handle must be null or that of a live datatype.
    #[inline(always)]
    unsafe fn typed(datatype: MPI_Datatype) -> Self {
        let mut layout = MaybeUninit::uninit();
        // SAFETY: the shim fills in the layout, for a null handle too.
        unsafe {
            goalc_describe(datatype, layout.as_mut_ptr());
            Self { layout: layout.assume_init(), datatype, ..Self::empty() }
        }
    }

    /// Has each value and its location staged with the padding that follows them, as `MPI_Reduce_local` needs them. Only
    /// a reduction may do that, where all ranks have the same datatype.
    #[inline(always)]
    pub fn with_padding(mut self) -> Self {
        if self.layout.kind == Kind::Pair && self.layout.size == PADDED_PAIR_BYTES as i64 {
            self.bytes = self.bytes / PADDED_PAIR_BYTES * self.layout.extent as usize;
            (self.layout.size, self.is_padded) = (self.layout.extent, true);
        }
        self
    }

    /// Gives it its memory, with `total` elements in all blocks, unless MPI would refuse that.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    #[inline(always)]
    unsafe fn at(mut self, start: *const c_void, total: i64) -> Result<Self, Reason> {
        // MPICH does not look at the type of no elements, so a rank may leave it out while the others have data.
        let has_type = self.layout.size >= 0 || (total == 0 && cfg!(not(open_mpi)));
        let bytes = total.checked_mul(self.layout.size).filter(|_| total >= 0 && has_type).ok_or(Reason::Invalid)?;
        if start == in_place() || (start.is_null() && self.layout.is_dense && bytes > 0) {
            return Err(Reason::Invalid);
        }
        self.start = start.cast_mut().cast();
        self.bytes = bytes as usize;
        self.is_on_gpu = bytes > 0 && gpu::holds(|| self.first_byte());
        Ok(self)
    }

    #[inline]
    fn first_byte(&self) -> *const u8 {
        let first = (0..self.num_blocks).find(|&block| self.count(block) > 0).unwrap_or(0);
        self.block_start(first).wrapping_offset(self.layout.true_lower_bound as isize)
    }

    #[inline(always)]
    fn count(&self, block: usize) -> i64 {
        match self.placement {
            Placement::Equal(count) => count,
            Placement::Listed { counts, first, .. } => {
                assert!(block < self.num_blocks);
                // SAFETY: the list has an entry for each block.
                unsafe { counts.get(first + block) }
            }
        }
    }

    #[inline(always)]
    fn block_start(&self, block: usize) -> *mut u8 {
        assert!(block < self.num_blocks);
        let displacement = match self.placement {
            Placement::Equal(count) => count * block as i64,
            // SAFETY: the list has an entry for each block.
            Placement::Listed { displacements, first, .. } => unsafe { displacements.get(first + block) },
        };
        self.start.wrapping_offset(displacement.wrapping_mul(self.layout.extent) as isize)
    }

    #[inline(always)]
    pub fn block_bytes(&self, block: usize) -> usize {
        (self.count(block) * self.layout.size) as usize
    }

    /// The bytes of each block.
    pub fn block_sizes(&self) -> Vec<usize> {
        (0..self.num_blocks).map(|block| self.block_bytes(block)).collect()
    }

    /// The bytes of the largest block.
    #[inline(always)]
    pub fn largest_block(&self) -> usize {
        match self.placement {
            Placement::Equal(_) => self.block_bytes(0),
            Placement::Listed { .. } => (0..self.num_blocks).map(|block| self.block_bytes(block)).max().unwrap_or(0),
        }
    }

    /// One block, as a buffer of its own.
    #[inline(always)]
    pub fn block(&self, block: usize) -> Self {
        let placement = Placement::Equal(self.count(block));
        Self { start: self.block_start(block), bytes: self.block_bytes(block), num_blocks: 1, placement, ..*self }
    }

    pub fn each_block(&self) -> impl Iterator<Item = Self> {
        (0..self.num_blocks).map(|block| self.block(block))
    }

    /// One or more consecutive blocks, as a buffer of their own.
    pub fn blocks(&self, range: Range<usize>) -> Self {
        assert!(range.start < range.end && range.end <= self.num_blocks);
        let (start, placement) = match self.placement {
            Placement::Equal(_) => (self.block_start(range.start), self.placement),
            Placement::Listed { counts, displacements, first } => {
                (self.start, Placement::Listed { counts, displacements, first: first + range.start })
            }
        };
        let num_blocks = range.len();
        Self { start, bytes: range.map(|block| self.block_bytes(block)).sum(), num_blocks, placement, ..*self }
    }

    /// Its own memory, if that can be used as it is.
    #[inline(always)]
    pub fn direct(&self, alignment: usize) -> Option<Range<*mut u8>> {
        let start = match self.placement {
            _ if !self.layout.is_dense || self.is_on_gpu => return None,
            Placement::Equal(_) => self.start,
            Placement::Listed { .. } => self.start_of_adjacent_blocks()?,
        };
        (!start.is_null() && start.addr() & (alignment - 1) == 0).then(|| start..start.wrapping_add(self.bytes))
    }

    /// The same for memory with regular gaps: a range that holds it, and where in that its bytes lie.
    #[cold]
    pub fn strided(&self) -> Option<(Range<*mut u8>, schedule::Layout)> {
        let Placement::Equal(count) = self.placement else { return None };
        if self.bytes < STRIDED_BYTES || self.layout.is_dense || self.is_on_gpu || self.is_padded {
            return None;
        }
        // SAFETY: the type is that of a buffer in use.
        let (offset, layout) =
            unsafe { strides::layout_of(self.datatype, count * self.num_blocks as i64, self.layout.extent) }?;
        let start = self.start.wrapping_offset(offset);
        Some((start..start.wrapping_add(layout.hull().end as usize), layout))
    }

    fn start_of_adjacent_blocks(&self) -> Option<*mut u8> {
        let start = self.first_byte().cast_mut();
        let mut next = start;
        for block in (0..self.num_blocks).filter(|&block| self.count(block) > 0) {
            if self.block_start(block) != next {
                return None;
            }
            next = next.wrapping_add(self.block_bytes(block));
        }
        Some(start)
    }
}
