//! Large arrays: where they come from, whether they fit, and how threads write to one at once.
//!
//! Every array that grows with the data must come from here or be [claimed](budget::claim), so that memory limits hold.

#![allow(unsafe_code)]

mod align;
pub mod budget;
pub mod mapped;
pub mod pool;
pub mod system;

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use bytemuck::Zeroable;
use goalc_base::{Error, Result};
use indicatif::HumanBytes;
use rayon::prelude::*;

pub use self::budget::too_large;
pub use self::system::{available, recently_available};
use super::simd::prefetch_address;
use crate::workers;

/// The elements that one thread handles at a time in a simple pass: enough to outweigh scheduling the task.
pub const CHUNK: usize = 1 << 15;

/// Below this many bytes, asking the system how much memory is free costs more than it protects.
const ALWAYS_FITS: u64 = 64 << 20;
/// The bytes of a huge page, and of an ordinary one, on x86-64 and most other machines.
pub const HUGE_PAGE: usize = 2 << 20;
const PAGE: usize = 4096;
/// From this size on, an array no longer fits a heap of the allocator's, and comes straight from the system.
const ALWAYS_FRESH: usize = 64 << 20;

/// The room there is for something of `bytes`: exact when it may not fit, and otherwise at least `bytes`.
///
/// It is the least of the free memory, what the current [`budget`] leaves, and `limit`.
pub fn room_for(bytes: f64, limit: Option<u64>) -> u64 {
    [limit, budget::room_for(bytes.ceil() as u64)].into_iter().flatten().fold(free_for(bytes), u64::min)
}

/// Refuses what would not fit under `limit` or in the free memory.
pub fn ensure_room(what: &str, bytes: f64, limit: Option<u64>) -> Result<()> {
    let room = room_for(bytes, limit);
    if bytes > room as f64 { Err(too_large(what, bytes, room)) } else { Ok(()) }
}

/// Refuses what would not fit in the free memory, whatever limit applies.
pub fn ensure_free(what: &str, bytes: f64) -> Result<()> {
    let free = free_for(bytes);
    if bytes > free as f64 { Err(too_large(what, bytes, free)) } else { Ok(()) }
}

/// The free memory, or only a lower bound if so many bytes surely fit.
fn free_for(bytes: f64) -> u64 {
    if bytes <= ALWAYS_FITS as f64 { ALWAYS_FITS } else { available() }
}

/// An array of zeros, in huge pages where the system allows. Without a memory limit they cost nothing until written.
#[doc(hidden)]
pub fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let claim = claim_array::<T>(len)?;
    let mut array = reserved(len)?;
    prefer_huge_pages(&mut array);
    if claim.is_limited() {
        make_resident(&mut array);
    }
    Ok(array)
}

/// An array of zeros that may be mostly left unwritten. The caller claims the parts that it writes.
pub fn reserved<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| refused::<T>(len))
}

/// Claims `len` elements that are about to be written.
pub fn claim_array<T>(len: usize) -> Result<budget::Claim> {
    budget::claim("an array", len.saturating_mul(size_of::<T>()))
}

/// Writes to each page of an array of zeros, so that the next reading of resident memory includes it.
fn make_resident<T: Zeroable>(zeros: &mut [T]) {
    // SAFETY: the bytes are those of the array, which is borrowed exclusively, and any byte is a valid `MaybeUninit`.
    let bytes: &mut [MaybeUninit<u8>] =
        unsafe { std::slice::from_raw_parts_mut(zeros.as_mut_ptr().cast(), size_of_val(zeros)) };
    let write_pages = |part: &mut [MaybeUninit<u8>]| {
        for byte in part.iter_mut().step_by(PAGE) {
            // SAFETY: the place is a valid reference, and it holds zero already. A plain write could be left out.
            unsafe { byte.as_mut_ptr().write_volatile(0) };
        }
    };
    if bytes.len() <= HUGE_PAGE {
        write_pages(bytes)
    } else {
        bytes.par_chunks_mut(2 * HUGE_PAGE).for_each(write_pages)
    }
}

fn refused<T>(len: usize) -> Error {
    let size = HumanBytes((len as u64).saturating_mul(size_of::<T>() as u64));
    Error::too_large(format!("the system refused an array of {size}"))
}

/// An array of consecutive parts, filled in parallel. `fill` gets the number of each part and the part, which is zeroed
/// only then, and so lies in the cache. The array takes the place of a `spare` one, if there is any.
pub fn filled_in_parts<T: Zeroable + Copy + Send>(
    spare: Option<Vec<T>>,
    lengths: &[usize],
    fill: &(dyn Fn(usize, &mut [T]) + Sync),
) -> Result<Vec<T>> {
    let len: usize = lengths.iter().sum();
    if spare.is_none() && len.saturating_mul(size_of::<T>()) >= ALWAYS_FRESH {
        let mut array = zeroed(len)?;
        split(&mut array, lengths.iter().copied()).into_par_iter().enumerate().for_each(|(number, part)| {
            // Reading fresh memory before writing it would fault its pages twice.
            part.iter_mut().step_by(PAGE / size_of::<T>()).for_each(|first| *first = T::zeroed());
            fill(number, part);
        });
        return Ok(array);
    }
    let mut array = spare.unwrap_or_default();
    let _claim = claim_array::<T>(len.saturating_sub(array.len()))?;
    array.clear();
    array.try_reserve_exact(len).map_err(|_| refused::<T>(len))?;
    prefer_huge_pages(array.spare_capacity_mut());
    split(array.spare_capacity_mut(), lengths.iter().copied()).into_par_iter().enumerate().for_each(
        |(number, part)| {
            part.fill(MaybeUninit::zeroed());
            // SAFETY: the part has just been filled with zeros, which are valid.
            fill(number, unsafe { std::slice::from_raw_parts_mut(part.as_mut_ptr().cast(), part.len()) });
        },
    );
    // SAFETY: the parts cover this length, and each has been initialised.
    unsafe { array.set_len(len) };
    Ok(array)
}

/// Some addresses that are about to be written.
pub struct Pages(std::ops::Range<usize>);

impl Pages {
    /// The huge pages that come within reach when the first `taken` elements of an array are handed out.
    pub fn ahead<T>(array: &[T], taken: usize) -> Self {
        let (start, end) = (array.as_ptr().addr(), array.as_ptr_range().end.addr() / HUGE_PAGE * HUGE_PAGE);
        let reach = |address: usize| (address + HUGE_PAGE / 2).next_multiple_of(HUGE_PAGE).min(end);
        Self(reach(start)..reach(start + taken * size_of::<T>()))
    }

    /// Has the system provide the pages now. If two threads faulted on one fresh huge page, each would clear a page.
    pub fn fault_in(self) {
        #[cfg(target_os = "linux")]
        if !self.0.is_empty() {
            // SAFETY: the advice changes no contents, whatever the addresses are. Failure leaves the pages for later.
            unsafe { libc::madvise(self.0.start as *mut libc::c_void, self.0.len(), libc::MADV_POPULATE_WRITE) };
        }
    }
}

/// Makes room for `more` elements of an array, if the memory is there. They must be appended while the claim lives.
pub fn reserve<T>(array: &mut Vec<T>, more: usize) -> Result<budget::Claim> {
    let claim = claim_array::<T>(more)?;
    if array.capacity() - array.len() >= more {
        return Ok(claim);
    }
    let more = more.max(array.len() / 2);
    if !claim.is_limited() {
        ensure_free("growing an array", more as f64 * size_of::<T>() as f64)?;
    }
    array.try_reserve_exact(more).map_err(Error::too_large)?;
    // A huge page is resident as a whole, also the part that has not been claimed.
    if !claim.is_limited() {
        prefer_huge_pages(array.spare_capacity_mut());
    }
    Ok(claim)
}

/// Asks for huge pages, which take fewer faults to fill and fewer lookups to read.
pub fn prefer_huge_pages<T>(array: &mut [T]) {
    #[cfg(target_os = "linux")]
    if size_of_val(array) >= 2 * HUGE_PAGE {
        let start = array.as_mut_ptr().cast::<u8>();
        let before = start.addr() % PAGE;
        // SAFETY: the advice covers only pages that the array lies in, and changes neither their contents nor their
        // mapping. Failure leaves ordinary pages.
        unsafe { libc::madvise(start.wrapping_sub(before).cast(), before + size_of_val(array), libc::MADV_HUGEPAGE) };
    }
}

/// An array filled in parallel. `fill` gets the position of each chunk and the chunk, zeroed.
pub fn filled<T: Zeroable + Copy + Send>(len: usize, fill: impl Fn(usize, &mut [T]) + Sync) -> Result<Vec<T>> {
    let lengths = Vec::from_iter((0..len).step_by(CHUNK).map(|start| CHUNK.min(len - start)));
    filled_in_parts(None, &lengths, &|chunk, part| {
        workers::poll();
        fill(chunk * CHUNK, part);
    })
}

/// Calls `visit` in parallel with the position of each chunk and the chunk.
pub fn for_chunks<T: Send>(array: &mut [T], visit: &(dyn Fn(usize, &mut [T]) + Sync)) {
    array.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, part)| {
        workers::poll();
        visit(chunk * CHUNK, part);
    });
}

/// Maps `0..len` chunk by chunk, in parallel. The chunks do not depend on the number of threads.
pub fn map_chunks<R: Send>(len: usize, map: &(dyn Fn(std::ops::Range<usize>) -> R + Sync)) -> Vec<R> {
    let chunks = (0..len.div_ceil(CHUNK)).into_par_iter().inspect(|_| workers::poll());
    chunks.map(|chunk| map(chunk * CHUNK..len.min((chunk + 1) * CHUNK))).collect()
}

/// An iterator's items as an array.
pub fn collected<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut array = Vec::new();
    let _claim = reserve(&mut array, items.len())?;
    array.extend(items);
    Ok(array)
}

/// The first `len` elements. The rest of the memory is given back.
pub fn shortened<T>(mut array: Vec<T>, len: usize) -> Vec<T> {
    array.truncate(len);
    array.shrink_to_fit();
    array
}

/// The pieces end to end.
pub fn joined<T: Zeroable + Copy + Send + Sync>(pieces: &[&[T]]) -> Result<Vec<T>> {
    let mut whole = zeroed(pieces.iter().map(|piece| piece.len()).sum())?;
    split(&mut whole, pieces.iter().map(|piece| piece.len())).into_par_iter().zip(pieces).for_each(|(part, piece)| {
        for_chunks(part, &|start, chunk| chunk.copy_from_slice(&piece[start..][..chunk.len()]));
    });
    Ok(whole)
}

/// `source[positions[0]], source[positions[1]], ...`
pub fn gathered<T: Zeroable + Copy + Send + Sync>(source: &[T], positions: &[u32]) -> Result<Vec<T>> {
    filled(positions.len(), |start, chunk| {
        chunk.iter_mut().zip(&positions[start..]).for_each(|(slot, &position)| *slot = source[position as usize]);
    })
}

/// Cuts consecutive parts of the given lengths off an array.
pub fn split<T>(mut array: &mut [T], lengths: impl IntoIterator<Item = usize>) -> Vec<&mut [T]> {
    lengths.into_iter().map(|len| array.split_off_mut(..len).expect("the parts lie within the array")).collect()
}

/// An array that several threads write at scattered places.
pub struct Scattered<'a, T> {
    start: *mut T,
    len: usize,
    array: PhantomData<&'a mut [T]>,
}

// SAFETY: the only access is `write`, whose callers keep their places apart.
unsafe impl<T: Send> Sync for Scattered<'_, T> {}

impl<'a, T: Copy> Scattered<'a, T> {
    pub fn new(array: &'a mut [T]) -> Self {
        Self { start: array.as_mut_ptr(), len: array.len(), array: PhantomData }
    }

    #[inline(always)]
    pub fn prefetch(&self, place: usize) {
        prefetch_address(self.start.wrapping_add(place));
    }

    /// # Safety
    /// No other thread may write to the same place.
    #[inline(always)]
    pub unsafe fn write(&self, place: usize, value: T) {
        assert!(place < self.len);
        // SAFETY: the place is in bounds, and this thread's alone.
        unsafe { self.start.add(place).write(value) }
    }
}
