//! The built-in reductions on the processor. `execute/reduce.cu` has those for a GPU.
//!
//! Each is a plain loop that the compiler vectorises. `pulp` compiles it once for each instruction set, and picks the
//! widest that the processor has.
#![allow(unsafe_code)]

use bytemuck::Pod;
use goalc_schedule::ir::{ElementType, ReduceOp};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use num_complex::Complex;
use pulp::{Arch, Simd, WithSimd};

use super::span::Span;

/// Bytes that are combined at a time: a cache line, which is a whole number of vectors of any width.
const BLOCK_BYTES: usize = 64;
/// Numbers of 16 bits that are converted at a time, so that the choice of instructions for that is seldom made.
const WIDENED_LANES: usize = 128;

/// Takes the addresses of `left`, `right` and `into`, and their length in bytes.
type Loop = unsafe fn(*const u8, *const u8, *mut u8, usize);

/// One built-in reduction for one element type.
#[derive(Debug, Clone, Copy)]
pub struct BuiltInReduction(Loop);

/// The reduction that computes `$result` from each pair of elements.
macro_rules! elementwise {
    ($type:ty, |$a:ident, $b:ident| $result:expr) => {{
        unsafe fn run(left: *const u8, right: *const u8, into: *mut u8, bytes: usize) {
            const LANES: usize = BLOCK_BYTES / size_of::<$type>();
            let op = |$a: $type, $b: $type| $result;
            // SAFETY: `BuiltInReduction::apply` passes valid memory.
            unsafe { combine::<$type, LANES>(left, right, into, bytes, op) }
        }
        Some(BuiltInReduction(run))
    }};
}

/// The same for numbers of 16 bits, which are combined as `f32`. That has over twice their precision, so the result of
/// a sum or a product is still correctly rounded.
macro_rules! widened {
    ($type:ty, |$a:ident, $b:ident| $result:expr) => {{
        unsafe fn run(left: *const u8, right: *const u8, into: *mut u8, bytes: usize) {
            type Block = [$type; WIDENED_LANES];
            let op = |$a: f32, $b: f32| $result;
            let of_blocks = |mut left: Block, right: Block| {
                let [mut results, mut operands] = [[0.0; WIDENED_LANES]; 2];
                left.convert_to_f32_slice(&mut results);
                right.convert_to_f32_slice(&mut operands);
                results.iter_mut().zip(operands).for_each(|(result, operand)| *result = op(*result, operand));
                left.convert_from_f32_slice(&results);
                left
            };
            let of_elements = |left: $type, right: $type| <$type>::from_f32(op(left.into(), right.into()));
            let whole = bytes - bytes % size_of::<Block>();
            // SAFETY: `BuiltInReduction::apply` passes valid memory, and these are its two parts.
            unsafe {
                combine::<Block, 1>(left, right, into, whole, of_blocks);
                combine::<$type, 1>(left.add(whole), right.add(whole), into.add(whole), bytes - whole, of_elements);
            }
        }
        Some(BuiltInReduction(run))
    }};
}

macro_rules! of_integers {
    ($type:ty, $op:expr) => {
        match $op {
            ReduceOp::Sum => elementwise!($type, |a, b| a.wrapping_add(b)),
            ReduceOp::Prod => elementwise!($type, |a, b| a.wrapping_mul(b)),
            ReduceOp::Min => elementwise!($type, |a, b| a.min(b)),
            ReduceOp::Max => elementwise!($type, |a, b| a.max(b)),
            ReduceOp::And => elementwise!($type, |a, b| a & b),
            ReduceOp::Or => elementwise!($type, |a, b| a | b),
            ReduceOp::Xor => elementwise!($type, |a, b| a ^ b),
            _ => None,
        }
    };
}

/// `min` and `max` compare both ways round. The two answers differ only for zeros of unlike sign, and joining their bits
/// then puts -0 below +0. With NaN winning too, the order of the operands never matters.
macro_rules! of_reals {
    ($loop:ident, $stored:ty, $type:ident, $op:expr) => {
        match $op {
            ReduceOp::Sum => $loop!($stored, |a, b| a + b),
            ReduceOp::Prod => $loop!($stored, |a, b| a * b),
            ReduceOp::Min => $loop!($stored, |a, b| {
                let both = (if a < b { a } else { b }).to_bits() | (if b < a { b } else { a }).to_bits();
                if a.is_nan() | b.is_nan() { $type::NAN } else { $type::from_bits(both) }
            }),
            ReduceOp::Max => $loop!($stored, |a, b| {
                let both = (if a > b { a } else { b }).to_bits() & (if b > a { b } else { a }).to_bits();
                if a.is_nan() | b.is_nan() { $type::NAN } else { $type::from_bits(both) }
            }),
            _ => None,
        }
    };
}

macro_rules! of_complex_numbers {
    ($real:ty, $op:expr) => {
        match $op {
            ReduceOp::Sum => elementwise!(Complex<$real>, |a, b| a + b),
            ReduceOp::Prod => elementwise!(Complex<$real>, |a, b| a * b),
            _ => None,
        }
    };
}

impl BuiltInReduction {
    /// `None` for the host's reductions, and for those that the type lacks.
    pub fn new(op: &ReduceOp, element: ElementType) -> Option<Self> {
        match element {
            ElementType::U8 => of_integers!(u8, op),
            ElementType::I32 => of_integers!(i32, op),
            ElementType::I64 => of_integers!(i64, op),
            ElementType::U32 => of_integers!(u32, op),
            ElementType::U64 => of_integers!(u64, op),
            ElementType::F16 => of_reals!(widened, f16, f32, op),
            ElementType::BF16 => of_reals!(widened, bf16, f32, op),
            ElementType::F32 => of_reals!(elementwise, f32, f32, op),
            ElementType::F64 => of_reals!(elementwise, f64, f64, op),
            ElementType::C64 => of_complex_numbers!(f32, op),
            ElementType::C128 => of_complex_numbers!(f64, op),
            _ => None,
        }
    }

    /// `into = left op right`. The spans are equally long, and `into` is identical to or apart from each of the others.
    #[inline]
    pub fn apply(self, left: Span, right: Span, into: Span) {
        assert!(left.len() == into.len() && right.len() == into.len());
        // SAFETY: the spans are valid for that length.
        unsafe { self.0(left.as_ptr(), right.as_ptr(), into.as_ptr(), into.len()) }
    }
}

/// `into[i] = op(left[i], right[i])`, in blocks of `LANES` elements and then one by one.
///
/// # Safety
/// All three pointers must be valid for `bytes` bytes. They need no alignment.
#[inline(always)]
pub unsafe fn combine<T: Pod, const LANES: usize>(
    left: *const u8,
    right: *const u8,
    into: *mut u8,
    bytes: usize,
    op: impl Fn(T, T) -> T,
) {
    let count = bytes / size_of::<T>();
    let operands = Operands::<T, _, LANES> { left: left.cast(), right: right.cast(), into: into.cast(), count, op };
    // With less than one block, asking which instructions there are would cost more than they save.
    if count < LANES {
        operands.combine_from(0);
    } else {
        Arch::new().dispatch(operands);
    }
}

/// The arguments of [`combine`], whose caller has promised that each pointer is valid for `count` elements.
struct Operands<T, F, const LANES: usize> {
    left: *const T,
    right: *const T,
    into: *mut T,
    count: usize,
    op: F,
}

impl<T: Pod, F: Fn(T, T) -> T, const LANES: usize> Operands<T, F, LANES> {
    #[inline(always)]
    fn combine_from(&self, first: usize) {
        for index in first..self.count {
            // SAFETY: the index is below `count`.
            unsafe {
                let result = (self.op)(self.left.add(index).read_unaligned(), self.right.add(index).read_unaligned());
                self.into.add(index).write_unaligned(result);
            }
        }
    }
}

impl<T: Pod, F: Fn(T, T) -> T, const LANES: usize> WithSimd for Operands<T, F, LANES> {
    type Output = ();

    /// Each block is read whole before it is written, so it vectorises even though the result may replace an operand.
    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let blocks = self.count / LANES;
        for block in 0..blocks {
            // SAFETY: the block's elements are all below `count`.
            unsafe {
                let mut result = self.left.cast::<[T; LANES]>().add(block).read_unaligned();
                let right = self.right.cast::<[T; LANES]>().add(block).read_unaligned();
                for lane in 0..LANES {
                    result[lane] = (self.op)(result[lane], right[lane]);
                }
                self.into.cast::<[T; LANES]>().add(block).write_unaligned(result);
            }
            // Otherwise the compiler may vectorise across blocks instead, with gathers that take several times as long.
            std::hint::black_box(());
        }
        self.combine_from(blocks * LANES);
    }
}
