//! Checks index arrays that come from users or their files, and narrows them.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use goalc_base::{Error, Result};

use crate::storage::forms::indices::{Index, Indices, each_width};
use crate::storage::tensor::ensure_order;
use crate::storage::{memory, simd};

/// Checks a user's index arrays, and copies them at the width of their extents.
pub fn narrowed<I: Copy + Sync + TryInto<u64>>(shape: &[u64], indices: &[&[I]], len: usize) -> Result<Vec<Indices>> {
    ensure_order(shape.len())?;
    if indices.len() != shape.len() || indices.iter().any(|indices| indices.len() != len) {
        let lengths: Vec<usize> = indices.iter().map(|indices| indices.len()).collect();
        return Err(Error::usage(format!(
            "{len} entries of a tensor of order {} need as many index arrays of that length, not {lengths:?}",
            shape.len()
        )));
    }
    (0..shape.len()).map(|mode| narrowed_mode(indices[mode], mode, shape[mode], &|_| {})).collect()
}

/// The same for one mode. `inspect` is called with each range of entries while that is in the cache.
pub fn narrowed_mode<I: Copy + Sync + TryInto<u64>>(
    indices: &[I],
    mode: usize,
    extent: u64,
    inspect: &(dyn Fn(Range<usize>) + Sync),
) -> Result<Indices> {
    let (wide, largest) = (|index: &I| (*index).try_into().unwrap_or(u64::MAX), AtomicU64::new(0));
    let mut narrow = Indices::zeroed(extent, 0)?;
    each_width!(Indices, &mut narrow, narrow => {
        *narrow = memory::filled(indices.len(), |start, chunk| {
            let own = simd::with_widest_arithmetic(#[inline(always)] |_| {
                let mut largest = 0;
                for (slot, index) in chunk.iter_mut().zip(&indices[start..]) {
                    (*slot, largest) = (Index::narrowed(wide(index)), wide(index).max(largest));
                }
                largest
            });
            largest.fetch_max(own, Ordering::Relaxed);
            inspect(start..start + chunk.len());
        })?;
    });
    match (largest.into_inner() >= extent).then(|| indices.iter().position(|index| wide(index) >= extent)).flatten() {
        None => Ok(narrow),
        Some(entry) => Err(Error::usage(format!("the index of entry {entry} in mode {mode} is outside 0..{extent}"))),
    }
}
