//! Memory that a run has been lent, and the copies and reductions on it.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use goalc_base::{Error, Result};
use goalc_schedule::ir::{ElementType, ReduceOp};
use num_complex::Complex;

/// Bytes whose loan the borrow checker cannot see. All that makes their use sound is promised when one is made.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    start: *mut u8,
    len: usize,
}

// SAFETY: it is plain bytes, and whoever made it promised that uses which conflict never run at once.
unsafe impl Send for Span {}

impl Span {
    pub const EMPTY: Self = Self { start: NonNull::<u128>::dangling().as_ptr().cast(), len: 0 };

    /// # Safety
    /// The bytes must stay valid while this span or any part of it is used. It may be written only if the pointer allows
    /// that, and never while the same bytes are used otherwise. Running a checked schedule in its order ensures the last two.
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        if len == 0 { Self::EMPTY } else { Self { start: start.cast_mut(), len } }
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn as_ptr(self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        Self { start: self.start.wrapping_add(offset), len }
    }

    /// Copies from a span of the same length, which may be this one.
    #[inline]
    pub fn copy_from(self, source: Self) {
        assert_eq!(self.len, source.len);
        let (from, to) = (source.start, self.start);
        // SAFETY: both spans are valid for that length. Small copies are two moves that may overlap, to save a call.
        unsafe {
            match self.len {
                8..16 => copy_ends::<u64>(from, to, self.len),
                16..=32 => copy_ends::<u128>(from, to, self.len),
                33..=64 => copy_ends::<[u128; 2]>(from, to, self.len),
                _ if from.addr() != to.addr() => ptr::copy(from, to, self.len),
                _ => {}
            }
        }
    }

    /// Lets `inner` read a slice as a span, which it must not keep.
    pub fn lend<T>(bytes: &[u8], inner: impl FnOnce(Self) -> T) -> T {
        // SAFETY: the slice outlives the call, and callers only read.
        inner(unsafe { Self::new(bytes.as_ptr(), bytes.len()) })
    }

    pub fn append_to(self, bytes: &mut Vec<u8>) {
        // SAFETY: the span is valid, and nothing writes it while it is read.
        bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(self.start, self.len) });
    }
}

/// # Safety
/// Both pointers must be valid for `len` bytes, which is from one to two times the size of `T`.
#[inline(always)]
unsafe fn copy_ends<T>(from: *const u8, to: *mut u8, len: usize) {
    let last = len - size_of::<T>();
    // SAFETY: both accesses lie within those bytes.
    unsafe {
        let ends = (from.cast::<T>().read_unaligned(), from.add(last).cast::<T>().read_unaligned());
        to.cast::<T>().write_unaligned(ends.0);
        to.add(last).cast::<T>().write_unaligned(ends.1);
    }
}

/// Zeroed memory that starts on a cache line, and whose pages cost nothing until they are touched.
pub struct Arena {
    words: NonNull<[u64]>,
    len: usize,
}

// SAFETY: it owns plain bytes, and hands them out only as spans or under a borrow.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

impl Arena {
    pub const LINE: usize = 64;

    pub fn new(bytes: u64, purpose: &str) -> Result<Self> {
        let refused = || Error::failed(format!("cannot allocate {bytes} bytes for {purpose}"));
        let len = usize::try_from(bytes).map_err(|_| refused())?;
        let words = if len == 0 { 0 } else { len.saturating_add(Self::LINE).div_ceil(8) };
        let words = bytemuck::try_zeroed_slice_box::<u64>(words).map_err(|()| refused())?;
        Ok(Self { words: NonNull::from(Box::leak(words)), len })
    }

    /// The span must not be used once the arena is dropped or borrowed.
    pub fn span(&self) -> Span {
        let start = self.words.as_ptr().cast::<u8>();
        // SAFETY: a line more than `len` was allocated; the rest is this function's contract.
        unsafe { Span::new(start.wrapping_add(start.align_offset(Self::LINE)), self.len) }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialised, and no span is used during the borrow.
        unsafe { std::slice::from_raw_parts_mut(self.span().start, self.len) }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: this is the box that `new` leaked.
        drop(unsafe { Box::from_raw(self.words.as_ptr()) });
    }
}

/// A built-in reduction for one element type, in the widest vectors that the processor has.
#[derive(Debug, Clone, Copy)]
pub struct Fold(unsafe fn(*const u8, *const u8, *mut u8, usize));

impl Fold {
    /// `into = left op right`. The spans are equally long, and `into` is identical to or apart from each of the others.
    #[inline]
    pub fn apply(self, left: Span, right: Span, into: Span) {
        assert!(left.len == into.len && right.len == into.len);
        // SAFETY: the spans are valid for that length, and `new` checked the processor's features.
        unsafe { self.0(left.start, right.start, into.start, into.len) }
    }

    /// `None` for the host's reductions, and for those that the type lacks.
    pub fn new(op: &ReduceOp, element: ElementType) -> Option<Self> {
        macro_rules! fold {
            ($type:ty, |$a:ident, $b:ident| $result:expr) => {{
                const LANES: usize = 64 / size_of::<$type>();
                #[inline(always)]
                unsafe fn plain(left: *const u8, right: *const u8, into: *mut u8, bytes: usize) {
                    // SAFETY: `Fold::apply` passes valid memory.
                    unsafe { combine::<$type, LANES>(left, right, into, bytes, |$a, $b| $result) }
                }
                #[cfg(target_arch = "x86_64")]
                #[target_feature(enable = "avx2")]
                unsafe fn wide(left: *const u8, right: *const u8, into: *mut u8, bytes: usize) {
                    // SAFETY: as above.
                    unsafe { plain(left, right, into, bytes) }
                }
                #[cfg(target_arch = "x86_64")]
                if is_x86_feature_detected!("avx2") {
                    return Some(Self(wide));
                }
                Some(Self(plain))
            }};
        }
        macro_rules! integer {
            ($type:ty) => {
                match op {
                    ReduceOp::Sum => fold!($type, |a, b| a.wrapping_add(b)),
                    ReduceOp::Prod => fold!($type, |a, b| a.wrapping_mul(b)),
                    ReduceOp::Min => fold!($type, |a, b| a.min(b)),
                    ReduceOp::Max => fold!($type, |a, b| a.max(b)),
                    ReduceOp::And => fold!($type, |a, b| a & b),
                    ReduceOp::Or => fold!($type, |a, b| a | b),
                    ReduceOp::Xor => fold!($type, |a, b| a ^ b),
                    _ => None,
                }
            };
        }
        macro_rules! field {
            ($type:ty $(, $ordered:ident)?) => {
                match op {
                    ReduceOp::Sum => fold!($type, |a, b| a + b),
                    ReduceOp::Prod => fold!($type, |a, b| a * b),
                    // Taking the comparison both ways makes the operands' order irrelevant, also for NaN and signed zero.
                    $(
                        ReduceOp::Min => fold!($type, |a, b| {
                            let both = (if a < b { a } else { b }).to_bits() | (if b < a { b } else { a }).to_bits();
                            if a.is_nan() | b.is_nan() { $ordered::NAN } else { $ordered::from_bits(both) }
                        }),
                        ReduceOp::Max => fold!($type, |a, b| {
                            let both = (if a > b { a } else { b }).to_bits() & (if b > a { b } else { a }).to_bits();
                            if a.is_nan() | b.is_nan() { $ordered::NAN } else { $ordered::from_bits(both) }
                        }),
                    )?
                    _ => None,
                }
            };
        }
        match element {
            ElementType::U8 => integer!(u8),
            ElementType::I32 => integer!(i32),
            ElementType::I64 => integer!(i64),
            ElementType::U32 => integer!(u32),
            ElementType::U64 => integer!(u64),
            ElementType::F32 => field!(f32, f32),
            ElementType::F64 => field!(f64, f64),
            ElementType::C64 => field!(Complex<f32>),
            ElementType::C128 => field!(Complex<f64>),
            _ => None,
        }
    }
}

/// Each block is read whole before it is written, so it vectorises even though the result may replace an operand.
///
/// # Safety
/// All three pointers must be valid for `bytes` bytes. They need no alignment.
#[inline(always)]
pub unsafe fn combine<T: bytemuck::Pod, const LANES: usize>(
    left: *const u8,
    right: *const u8,
    into: *mut u8,
    bytes: usize,
    op: impl Fn(T, T) -> T,
) {
    let (left, right, into, count) = (left.cast::<T>(), right.cast::<T>(), into.cast::<T>(), bytes / size_of::<T>());
    // SAFETY: every access is to elements below `count`.
    unsafe {
        for block in 0..count / LANES {
            let mut result = left.cast::<[T; LANES]>().add(block).read_unaligned();
            let other = right.cast::<[T; LANES]>().add(block).read_unaligned();
            for lane in 0..LANES {
                result[lane] = op(result[lane], other[lane]);
            }
            into.cast::<[T; LANES]>().add(block).write_unaligned(result);
        }
        for at in count / LANES * LANES..count {
            into.add(at).write_unaligned(op(left.add(at).read_unaligned(), right.add(at).read_unaligned()));
        }
    }
}
