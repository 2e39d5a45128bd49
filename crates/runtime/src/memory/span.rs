//! Unchecked references to bytes.
//!
//! The borrow checker cannot follow a buffer into a running schedule, where the dependency graph decides who may use
//! which bytes when. So a borrow becomes a [`Span`] when it is bound, and the run ends before the borrow does.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

/// A pointer and a length in bytes. Its methods are safe because of what was promised to [`Span::new`].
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
                4..8 => copy_ends::<u32>(from, to, self.len),
                8..16 => copy_ends::<u64>(from, to, self.len),
                16..=32 => copy_ends::<u128>(from, to, self.len),
                33..=64 => copy_ends::<[u128; 2]>(from, to, self.len),
                len if len > PIECE_BYTES && is_just_ahead(from, to, len) => copy_in_pieces(from, to, len),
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

    pub fn first_byte(self) -> u8 {
        // SAFETY: the slice is a valid byte, and nothing writes it while it is read.
        unsafe { *self.slice(0, 1).start }
    }

    pub fn append_to(self, bytes: &mut Vec<u8>) {
        // SAFETY: the span is valid, and nothing writes it while it is read.
        bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(self.start, self.len) });
    }
}

/// Copies the first and the last `T` of `len` bytes, which between them cover all.
///
/// # Safety
/// Both pointers must be valid for `len` bytes, which is from one to two times the size of `T`.
#[inline(always)]
unsafe fn copy_ends<T>(from: *const u8, to: *mut u8, len: usize) {
    let last = len - size_of::<T>();
    // SAFETY: both accesses lie within those bytes.
    unsafe {
        let head = from.cast::<T>().read_unaligned();
        let tail = from.add(last).cast::<T>().read_unaligned();
        to.cast::<T>().write_unaligned(head);
        to.add(last).cast::<T>().write_unaligned(tail);
    }
}

/// Above this, glibc copies with `rep movsb`.
const PIECE_BYTES: usize = 2048;

/// Whether two spans are apart, and the target is less than a cache line further into its page than the source. That is
/// usual beside `malloc`'s large blocks, and makes `rep movsb` several times slower on AMD's processors.
#[inline]
fn is_just_ahead(from: *const u8, to: *const u8, len: usize) -> bool {
    (1..64).contains(&(to.addr().wrapping_sub(from.addr()) % 4096)) && to.addr().abs_diff(from.addr()) >= len
}

/// # Safety
/// Both must be valid for that length, and apart.
#[inline(never)]
unsafe fn copy_in_pieces(from: *const u8, to: *mut u8, len: usize) {
    for start in (0..len).step_by(PIECE_BYTES) {
        // SAFETY: the caller promises it.
        unsafe { ptr::copy_nonoverlapping(from.add(start), to.add(start), PIECE_BYTES.min(len - start)) };
    }
}
