//! Translates MPI's operations into goalc's reductions. A handle is looked at anew in each call, and never kept.

use std::ffi::c_int;

use goalc::schedule::{ElementType, ReduceOp};
use mpi::ffi::*;

use crate::buffer::{Buffer, Kind};
use crate::log::Reason;

/// Bytes that a user's operation is given at a time, so that a copy of one operand stays in the first-level cache.
const CHUNK_BYTES: usize = 16 << 10;

pub enum Reduction {
    BuiltIn(ReduceOp),
    User(UserOp),
}

/// An operation from `MPI_Op_create`.
pub struct UserOp {
    op: MPI_Op,
    datatype: MPI_Datatype,
    size: usize,
    pub commutes: bool,
}

// SAFETY: handles are plain values, and the preload has no progress thread that could use them.
unsafe impl Sync for UserOp {}

/// MPI requires all ranks to give the same operation and datatype, so they come to the same verdict.
#[inline(always)]
pub fn of(op: MPI_Op, buffer: &Buffer) -> Result<(ElementType, Reduction), Reason> {
    // SAFETY: they are constants of the MPI library.
    let built_in = unsafe {
        match op {
            _ if op == RSMPI_SUM => ReduceOp::Sum,
            _ if op == RSMPI_MAX => ReduceOp::Max,
            _ if op == RSMPI_MIN => ReduceOp::Min,
            _ if op == RSMPI_PROD => ReduceOp::Prod,
            _ if op == RSMPI_BAND => ReduceOp::And,
            _ if op == RSMPI_BOR => ReduceOp::Or,
            _ if op == RSMPI_BXOR => ReduceOp::Xor,
            _ => return user(op, buffer),
        }
    };
    let element = match (buffer.layout.kind, buffer.layout.size) {
        (Kind::Real, 8) => ElementType::F64,
        (Kind::Real, 4) => ElementType::F32,
        (Kind::Signed, 4) => ElementType::I32,
        (Kind::Signed, 8) => ElementType::I64,
        (Kind::Unsigned, 1) => ElementType::U8,
        (Kind::Unsigned, 4) => ElementType::U32,
        (Kind::Unsigned, 8) => ElementType::U64,
        (Kind::Complex, 8) => ElementType::C64,
        (Kind::Complex, 16) => ElementType::C128,
        (Kind::Byte, _) if matches!(built_in, ReduceOp::And | ReduceOp::Or | ReduceOp::Xor) => ElementType::U8,
        _ => return Err(Reason::Reduction),
    };
    if built_in.accepts(element) { Ok((element, Reduction::BuiltIn(built_in))) } else { Err(Reason::Reduction) }
}

unsafe extern "C" {
    safe fn goalc_is_user_op(op: MPI_Op) -> bool;
}

#[cold]
fn user(op: MPI_Op, buffer: &Buffer) -> Result<(ElementType, Reduction), Reason> {
    // Schedules cut vectors between elements, so any type of the same size will do.
    let mut stand_ins = [ElementType::U8, ElementType::U32, ElementType::U64, ElementType::C128].into_iter();
    let element = stand_ins.find(|element| element.size() as i64 == buffer.layout.size);
    let element = element.filter(|_| buffer.layout.is_dense && goalc_is_user_op(op)).ok_or(Reason::Reduction)?;
    let mut commutes = 0;
    // SAFETY: the program passed the operation to a collective.
    unsafe { PMPI_Op_commutative(op, &mut commutes) };
    Ok((
        element,
        Reduction::User(UserOp { op, datatype: buffer.datatype, size: element.size(), commutes: commutes != 0 }),
    ))
}

impl UserOp {
    /// `into = left op right`, where MPI offers only `right = left op right`.
    ///
    /// # Safety
    /// Each must point to `count` elements, and `into` must be identical to or apart from each of the others.
    pub unsafe fn apply(&self, left: *const u8, right: *const u8, into: *mut u8, count: usize) {
        let total = count * self.size;
        // It is on the heap, as the program's thread may have a small stack.
        let spare_bytes = if left == into { total.min(CHUNK_BYTES) } else { 0 };
        let mut spare = Box::<[u128]>::new_uninit_slice(spare_bytes.div_ceil(size_of::<u128>()));
        for offset in (0..total).step_by(CHUNK_BYTES) {
            let bytes = CHUNK_BYTES.min(total - offset);
            let elements = (bytes / self.size) as c_int;
            // SAFETY: the caller promises it, and the spare memory has room for a chunk where it is used.
            unsafe {
                let result = if left == into { spare.as_mut_ptr().cast() } else { into.add(offset) };
                right.add(offset).copy_to(result, bytes);
                PMPI_Reduce_local(left.add(offset).cast(), result.cast(), elements, self.datatype, self.op);
                result.copy_to(into.add(offset), bytes);
            }
        }
    }
}
