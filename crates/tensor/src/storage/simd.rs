//! Support for inner loops: prefetching, cheap bounds checks, and dispatch to the processor's vector instructions.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::element::Scalar;
use super::forms::indices::{Index, Indices};

/// How many elements ahead an array that is read in order is prefetched. The processor alone stops at every page.
pub const STREAM_AHEAD: usize = 512;

/// Starts loading `array[place]` into the cache. The place may be out of bounds.
#[inline(always)]
pub fn prefetch<T>(array: &[T], place: usize) {
    prefetch_address(array.as_ptr().wrapping_add(place));
}

#[inline(always)]
pub fn prefetch_address<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch of any address is harmless, and every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}

/// Runs `body` compiled for AVX2 where the processor has it. The closure must be `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<R>(body: impl FnOnce() -> R) -> R {
    with_fused_arithmetic(
        #[inline(always)]
        |_| body(),
    )
}

/// As [`vectorised`]. `body` gets whether the processor has fused multiply-adds.
#[inline(always)]
pub fn with_fused_arithmetic<R>(body: impl FnOnce(bool) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = pulp::x86::V3::try_new() {
        return avx2.vectorize(
            #[inline(always)]
            || body(true),
        );
    }
    body(cfg!(target_arch = "aarch64"))
}

/// Whether the processor has vectors of 512 bits.
pub fn has_wide_vectors() -> bool {
    #[cfg(target_arch = "x86_64")]
    return pulp::x86::V4::is_available();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// As [`with_fused_arithmetic`], compiled for AVX-512 too. That pays where arithmetic, and not memory, sets the speed.
#[inline(always)]
pub fn with_widest_arithmetic<R>(body: impl FnOnce(bool) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = pulp::x86::V4::try_new() {
        return avx512.vectorize(
            #[inline(always)]
            || body(true),
        );
    }
    with_fused_arithmetic(body)
}

/// Writes `array[place]` for each place, and zero for one that is past the end. It has no branch that depends on them.
pub fn gather_or_zero<T: Scalar, I: Index>(array: &[T], places: &[I], to: &mut [T]) {
    let Some(last) = array.len().checked_sub(1) else { return to.fill(T::ZERO) };
    with_widest_arithmetic(
        #[inline(always)]
        |_| {
            for (to, place) in to.iter_mut().zip(places) {
                let place = place.wide() as usize;
                // SAFETY: the array has an element at `last`, and so at every place before it.
                let element = unsafe { *array.get_unchecked(place.min(last)) };
                *to = std::hint::select_unpredictable(place <= last, element, T::ZERO);
            }
        },
    );
}

/// A table of offsets, by which any array can be read after one bounds check.
#[derive(Clone, Copy)]
pub struct Offsets<'a> {
    table: &'a [usize],
    largest: usize,
}

impl<'a> Offsets<'a> {
    #[inline(always)]
    pub fn new(table: &'a [usize]) -> Self {
        Self { table, largest: table.iter().copied().max().unwrap_or(0) }
    }

    /// The elements at the offsets.
    #[inline(always)]
    pub fn gather<T: Copy>(self, array: &[T]) -> impl Iterator<Item = T> {
        assert!(self.largest < array.len(), "the offsets lie within the array");
        // SAFETY: no offset is above `largest`, and the table is borrowed, so it cannot have changed.
        self.table.iter().map(move |&offset| unsafe { *array.get_unchecked(offset) })
    }
}

/// Indices of 32 bits with a bound on them, by which any array can be read after one bounds check.
pub struct Bounded {
    indices: Arc<Indices>,
    bound: usize,
}

impl Bounded {
    pub fn new(indices: Arc<Indices>) -> Self {
        assert_eq!(indices.width(), size_of::<u32>());
        Self { bound: indices.largest().map_or(0, |largest| largest as usize + 1), indices }
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[u32] {
        if let Indices::U32(indices) = &*self.indices { indices } else { &[] }
    }

    #[inline(always)]
    pub fn gather<'a, T>(&'a self, array: &'a [T]) -> Gather<'a, T> {
        assert!(self.bound <= array.len(), "the indices lie within the array");
        Gather { indices: self.as_slice(), array }
    }
}

/// An array, and indices that all lie within it.
#[derive(Clone, Copy)]
pub struct Gather<'a, T> {
    indices: &'a [u32],
    array: &'a [T],
}

impl<T: Copy> Gather<'_, T> {
    /// The elements at some of the indices.
    #[inline(always)]
    pub fn at(self, places: Range<usize>) -> impl Iterator<Item = T> {
        // SAFETY: `Bounded::gather` has checked the largest index, and both arrays are borrowed.
        self.indices[places].iter().map(move |&index| unsafe { *self.array.get_unchecked(index as usize) })
    }

    /// The same, `N` at a time.
    #[inline(always)]
    pub fn in_lanes<const N: usize>(self, places: Range<usize>) -> impl Iterator<Item = [T; N]> {
        self.indices[places].as_chunks::<N>().0.iter().map(
            #[inline(always)]
            move |indices| {
                prefetch(indices, STREAM_AHEAD);
                // SAFETY: as in `at`.
                std::array::from_fn(|lane| unsafe { *self.array.get_unchecked(indices[lane] as usize) })
            },
        )
    }
}

/// An array from which `N` vectors can be read at any element, with a bounds check of one comparison.
#[derive(Clone, Copy)]
pub struct Unaligned<'a, T, V, const N: usize> {
    array: &'a [T],
    /// The number of places at which they fit.
    places: usize,
    read: std::marker::PhantomData<V>,
}

impl<'a, T: bytemuck::Pod, V: bytemuck::Pod, const N: usize> Unaligned<'a, T, V, N> {
    #[inline(always)]
    pub fn new(array: &'a [T]) -> Self {
        let places = (array.len() + 1).saturating_sub(size_of::<[V; N]>().div_ceil(size_of::<T>()));
        Self { array, places, read: std::marker::PhantomData }
    }

    #[inline(always)]
    pub fn at(&self, start: usize) -> [V; N] {
        assert!(start < self.places, "the vectors lie within the array");
        // SAFETY: that many bytes follow each of those places, and any bytes are valid vectors.
        unsafe { self.array.as_ptr().add(start).cast::<[V; N]>().read_unaligned() }
    }
}

/// The windows of `N` consecutive elements of an array, each with a bounds check of one comparison.
#[derive(Clone, Copy)]
pub struct Windows<'a, T, const N: usize> {
    array: &'a [T],
    last: usize,
}

impl<'a, T, const N: usize> Windows<'a, T, N> {
    #[inline(always)]
    pub fn new(array: &'a [T]) -> Self {
        Self { array, last: array.len().checked_sub(N).expect("the array holds a run") }
    }

    #[inline(always)]
    pub fn at(&self, start: usize) -> &'a [T; N] {
        assert!(start <= self.last, "the run lies within the array");
        // SAFETY: `N` elements follow every start up to `last`.
        unsafe { &*self.array.as_ptr().add(start).cast() }
    }

    /// Starts loading a run, which may be out of bounds.
    #[inline(always)]
    pub fn prefetch(&self, start: usize) {
        (0..N).step_by(64 / size_of::<T>()).for_each(|lane| prefetch(self.array, start.wrapping_add(lane)));
        if N >= 16 {
            // Unless the run starts a line, it ends in one more.
            prefetch(self.array, start.wrapping_add(N - 1));
        }
    }
}
