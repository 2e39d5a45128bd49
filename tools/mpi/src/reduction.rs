//! Translates MPI's operations into goalc's reductions. A handle is looked at anew in each call, and never kept.

use std::ffi::c_int;
use std::sync::Arc;

use goalc::schedule::{ElementType, ReduceOp};
use mpi::ffi::*;

use crate::admission::OrderDependence;
use crate::buffer::{Buffer, Kind, Layout};
use crate::log::Reason;

/// Bytes that MPI is given at a time, so that a copy of one operand stays in the first-level cache.
const CHUNK_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub enum Reduction {
    BuiltIn(ReduceOp),
    /// goalc moves the data, and `MPI_Reduce_local` combines it.
    InMpi(Arc<MpiReduction>),
}

/// Sets `into` to `left op right`, for a number of elements.
type Apply = Box<dyn Fn(*const u8, *const u8, *mut u8, usize) + Send + Sync>;

pub struct MpiReduction {
    pub apply: Apply,
    pub commutes: bool,
    /// Whether it comes from `MPI_Op_create`.
    is_users: bool,
    is_exact: bool,
}

struct LocalOp {
    op: MPI_Op,
    datatype: MPI_Datatype,
    size: usize,
}

// SAFETY: handles are plain values. Another thread uses them only where MPI allows multiple threads.
unsafe impl Send for LocalOp {}
// SAFETY: as above.
unsafe impl Sync for LocalOp {}

impl Reduction {
    #[inline(always)]
    pub fn is_users(&self) -> bool {
        matches!(self, Self::InMpi(op) if op.is_users)
    }

    #[inline(always)]
    pub fn order_dependence(&self, element: ElementType, ranks: usize) -> OrderDependence {
        match self {
            Self::InMpi(op) if !op.commutes => OrderDependence::RankOrder,
            Self::InMpi(op) if op.is_exact => OrderDependence::None,
            // There is only one way to add two numbers.
            Self::BuiltIn(ReduceOp::Sum) if ranks == 2 => OrderDependence::None,
            Self::BuiltIn(_) if element.is_integer() => OrderDependence::None,
            // The order also decides what a minimum or a maximum makes of NaN and of the sign of zero.
            _ => OrderDependence::Rounding,
        }
    }
}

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
            _ => return in_mpi(op, None, buffer),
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
        _ => return in_mpi(op, Some(built_in), buffer),
    };
    if built_in.accepts(element) { Ok((element, Reduction::BuiltIn(built_in))) } else { Err(Reason::Reduction) }
}

/// What an operation that is not arithmetic or bitwise does. It is repeated in `shim.c`.
#[repr(C)]
#[expect(dead_code, reason = "the shim makes them")]
enum Class {
    Invalid,
    Logical,
    Location,
    Users,
}

unsafe extern "C" {
    safe fn goalc_classify(op: MPI_Op) -> Class;
}

/// An operation or a type that goalc has no loop for. `built_in` is the operation, if goalc has it for other types.
#[cold]
fn in_mpi(op: MPI_Op, built_in: Option<ReduceOp>, buffer: &Buffer) -> Result<(ElementType, Reduction), Reason> {
    let Layout { kind, size, is_dense, .. } = buffer.layout;
    let (is_integer, class) = (matches!(kind, Kind::Signed | Kind::Unsigned), goalc_classify(op));
    // What MPI does not define is passed on, for it to report.
    let is_defined = match (&built_in, &class) {
        (Some(_), _) => is_integer,
        (None, Class::Logical) => is_integer || kind == Kind::Logical,
        (None, Class::Location) => kind == Kind::Pair,
        (None, class) => matches!(class, Class::Users),
    };
    // Schedules cut vectors between elements, so any type of the same size will do.
    let stand_ins = [ElementType::U8, ElementType::F16, ElementType::U32, ElementType::U64, ElementType::C128];
    let element = stand_ins.into_iter().find(|element| element.size() as i64 == size);
    let element = element.filter(|_| (is_dense || buffer.is_padded) && is_defined).ok_or(Reason::Reduction)?;
    let (is_users, mut commutes) = (built_in.is_none() && matches!(class, Class::Users), 0);
    // SAFETY: the program passed the operation to a collective.
    unsafe { PMPI_Op_commutative(op, &mut commutes) };
    let local = LocalOp { op, datatype: buffer.datatype, size: element.size() };
    // SAFETY: the runtime passes regions of `count` elements that are identical or apart.
    let apply = Box::new(move |left, right, into, count| unsafe { local.apply(left, right, into, count) });
    let is_exact = !is_users && (is_integer || kind == Kind::Logical);
    Ok((element, Reduction::InMpi(Arc::new(MpiReduction { apply, commutes: commutes != 0, is_users, is_exact }))))
}

impl LocalOp {
    /// `into = left op right`, where MPI offers only `right = left op right`.
    ///
    /// # Safety
    /// Each must point to `count` elements, and `into` must be identical to or apart from each of the others.
    unsafe fn apply(&self, left: *const u8, right: *const u8, into: *mut u8, count: usize) {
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
