//! Checks index arrays that come from users or their files, and narrows them.

use std::sync::atomic::{AtomicBool, Ordering};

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
    let of_mode = |(mode, (indices, &extent)): (usize, (&&[I], &u64))| {
        let (mut narrow, any_outside) = (Indices::zeroed(extent, len)?, AtomicBool::new(false));
        let wide = |index: &I| (*index).try_into().unwrap_or(u64::MAX);
        each_width!(Indices, &mut narrow, narrow => memory::for_chunks(narrow, &|start, chunk| {
            let outside = simd::vectorised(#[inline(always)] || {
                chunk.iter_mut().zip(&indices[start..]).fold(false, |outside, (slot, index)| {
                    *slot = Index::narrowed(wide(index));
                    outside | (wide(index) >= extent)
                })
            });
            any_outside.fetch_or(outside, Ordering::Relaxed);
        }));
        match any_outside.into_inner().then(|| indices.iter().position(|index| wide(index) >= extent)).flatten() {
            None => Ok(narrow),
            Some(entry) => {
                Err(Error::usage(format!("the index of entry {entry} in mode {mode} is outside 0..{extent}")))
            }
        }
    };
    indices.iter().zip(shape).enumerate().map(of_mode).collect()
}
