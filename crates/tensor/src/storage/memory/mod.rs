//! Large arrays: where they come from, whether they fit, and how threads write to one at once.

#![allow(unsafe_code)]

mod align;
pub mod pool;

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use bytemuck::Zeroable;
use goalc_base::{Error, Result};
use indicatif::HumanBytes;
use rayon::prelude::*;

use super::simd::prefetch_address;
use crate::workers;

/// The elements that one thread handles at a time in a simple pass: enough to repay the hand-over.
pub const CHUNK: usize = 1 << 15;

/// Below this many bytes, asking the system how much memory is free costs more than it protects.
const ALWAYS_FITS: u64 = 64 << 20;
const HUGE_PAGE: usize = 2 << 20;
const PAGE: usize = 4096;
/// From this size on, the allocator takes every array straight from the system.
const ALWAYS_FRESH: usize = 32 << 20;

pub fn too_large(what: &str, bytes: f64, limit: u64) -> Error {
    let size = if bytes < 1e18 { HumanBytes(bytes as u64).to_string() } else { format!("{bytes:.1e} bytes") };
    Error::too_large(format!("{what} needs about {size}, and {} is available", HumanBytes(limit)))
}

/// The bytes that this process can still take, by the machine's count and its control group's.
pub fn available() -> u64 {
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let field = |text: &str, name: &str| -> Option<u64> {
        text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
    };
    let machine = read("/proc/meminfo").and_then(|text| field(&text, "MemAvailable:")).map(|kib| kib << 10);
    let group = read("/proc/self/cgroup").and_then(|text| {
        let own = format!("/sys/fs/cgroup{}", text.lines().find_map(|line| line.strip_prefix("0::"))?);
        let room = |folder: &std::path::Path| {
            let limit: u64 = read(folder.join("memory.max").to_str()?)?.trim().parse().ok()?;
            Some(limit.saturating_sub(field(&read(folder.join("memory.stat").to_str()?)?, "anon ")?))
        };
        std::path::Path::new(&own).ancestors().filter_map(room).min()
    });
    machine.into_iter().chain(group).min().unwrap_or(isize::MAX as u64)
}

/// The room there is for something of `bytes`: exact when it may not fit, and otherwise at least `bytes`.
pub fn room_for(bytes: f64, limit: Option<u64>) -> u64 {
    let free = if bytes <= ALWAYS_FITS as f64 { ALWAYS_FITS } else { available() };
    limit.map_or(free, |limit| limit.min(free))
}

/// Refuses what would not fit under `limit` or in the free memory.
pub fn ensure_room(what: &str, bytes: f64, limit: Option<u64>) -> Result<()> {
    let room = room_for(bytes, limit);
    if bytes > room as f64 { Err(too_large(what, bytes, room)) } else { Ok(()) }
}

/// An array of zeros. Its pages cost nothing until they are written, and are huge where the system allows.
#[doc(hidden)]
pub fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let mut array: Vec<T> = bytemuck::try_zeroed_vec(len).map_err(|()| refused::<T>(len))?;
    prefer_huge_pages(&mut array);
    Ok(array)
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

    /// Has the system provide the pages now. Threads that meet at a fresh huge page would each clear one of their own.
    pub fn fault_in(self) {
        #[cfg(target_os = "linux")]
        if !self.0.is_empty() {
            // SAFETY: the advice changes no contents, whatever the addresses are. Failure leaves the pages for later.
            unsafe { libc::madvise(self.0.start as *mut libc::c_void, self.0.len(), libc::MADV_POPULATE_WRITE) };
        }
    }
}

/// Makes room for `more` elements in an array that grows, if the memory is there.
pub fn reserve<T>(array: &mut Vec<T>, more: usize) -> Result<()> {
    if array.capacity() - array.len() >= more {
        return Ok(());
    }
    let more = more.max(array.len() / 2);
    ensure_room("growing an array", more as f64 * size_of::<T>() as f64, None)?;
    array.try_reserve_exact(more).map_err(Error::too_large)?;
    prefer_huge_pages(array.spare_capacity_mut());
    Ok(())
}

fn prefer_huge_pages<T>(array: &mut [T]) {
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
pub fn filled<T: Zeroable + Send>(len: usize, fill: impl Fn(usize, &mut [T]) + Sync) -> Result<Vec<T>> {
    let mut array = zeroed(len)?;
    for_chunks(&mut array, &fill);
    Ok(array)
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
