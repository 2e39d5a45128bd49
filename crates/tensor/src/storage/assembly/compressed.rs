//! Entries from the arrays of CSR or CSC. Each array is read once, and checked while its part is in the cache.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use goalc_base::{Error, Result};

use super::entries::Entries;
use super::validate::narrowed_mode;
use crate::storage::element::{Element, Scalar};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::count_nonzeros;
use crate::storage::forms::indices::Indices;
use crate::storage::ordering::keys::ensure_countable;
use crate::storage::summary::are_finite;
use crate::storage::tensor::{Properties, Storage, Tensor};
use crate::storage::{memory, simd};

impl Entries {
    /// A matrix in which `starts` says where the entries of each position of `mode` start: CSR for mode 0, and CSC for
    /// mode 1. `indices` are those of the other mode. Both it and `values` may go on past the last entry.
    ///
    /// ```
    /// use goalc::tensor::Entries;
    ///
    /// let a = Entries::from_compressed([2, 3], 0, &[0, 1, 3], &[2, 0, 1], &[1.0, 2.0, 3.0])?.assemble()?;
    /// assert_eq!(a.to_dense::<f64>()?, [0.0, 0.0, 1.0, 2.0, 3.0, 0.0]);
    /// # Ok::<(), goalc::Error>(())
    /// ```
    pub fn from_compressed<I, T>(
        shape: [u64; 2],
        mode: usize,
        starts: &[I],
        indices: &[I],
        values: &[T],
    ) -> Result<Self>
    where
        I: Copy + Ord + Sync + TryInto<u64>,
        T: Element,
    {
        if shape.get(mode).is_none_or(|&extent| starts.len().checked_sub(1).map(|len| len as u64) != Some(extent)) {
            let count = starts.len();
            return Err(Error::usage(format!("{count} index pointers do not fit mode {mode} of the shape {shape:?}")));
        }
        let starts = checked_starts(starts, indices.len().min(values.len()))?;
        let len = starts[starts.len() - 1] as usize;
        let (indices, is_sorted) = (&indices[..len], AtomicBool::new(mode == 0));
        let minor = narrowed_mode(indices, 1 - mode, shape[1 - mode], &|entries| {
            is_sorted.fetch_and(rises_within_rows(indices, &starts, entries), Relaxed);
        })?;
        let mut both = vec![Indices::counting(shape[mode])?.spread(&starts)?, minor];
        both.swap(0, mode);
        let (values, properties) = copied(&values[..len])?;
        let list = Coordinates::new(both, T::wrap(values));
        if !is_sorted.into_inner() {
            return Ok(Self::from_list(shape.to_vec(), list, true));
        }
        let matrix = Tensor::with_properties(shape.to_vec(), Storage::Coordinates(list), properties);
        matrix.placement()?.sparsity.set_sorted_rows(Arc::new(starts));
        Ok(Self::from_sorted(matrix))
    }
}

fn checked_starts<I: Copy + Ord + Sync + TryInto<u64>>(starts: &[I], most_entries: usize) -> Result<Vec<u32>> {
    let wide = |start: I| start.try_into().unwrap_or(u64::MAX);
    let (first, last) = (wide(starts[0]), wide(starts[starts.len() - 1]));
    if first != 0 || last > most_entries as u64 || !starts.is_sorted() {
        return Err(Error::usage("the index pointers must rise from 0 to at most the number of entries"));
    }
    ensure_countable(last as usize)?;
    memory::filled(starts.len(), |first, part| {
        part.iter_mut().zip(&starts[first..]).for_each(|(narrow, &start)| *narrow = wide(start) as u32);
    })
}

/// Whether each of some entries starts a row, or has a larger index than the one before it.
fn rises_within_rows<I: Copy + Ord>(indices: &[I], starts: &[u32], entries: std::ops::Range<usize>) -> bool {
    let entries = entries.start.max(1)..entries.end;
    let pairs = indices[entries.start - 1..].iter().zip(&indices[entries.clone()]);
    let falls = simd::with_widest_arithmetic(
        #[inline(always)]
        |_| {
            let mut falls = 0;
            for (before, index) in pairs {
                falls += u32::from(before >= index);
            }
            falls
        },
    );
    let [first, end] = [entries.start, entries.end].map(|at| starts.partition_point(|&start| (start as usize) < at));
    let falls_at_start =
        |row: &[u32]| u32::from((row[0] < row[1]) & (indices[row[0] as usize - 1] >= indices[row[0] as usize]));
    falls == starts[first..=end].windows(2).map(falls_at_start).sum::<u32>()
}

fn copied<T: Scalar>(values: &[T]) -> Result<(Vec<T>, Properties)> {
    let (nonzeros, finite) = (AtomicU64::new(0), AtomicBool::new(true));
    let copy = memory::filled(values.len(), |start, part: &mut [T]| {
        part.copy_from_slice(&values[start..][..part.len()]);
        nonzeros.fetch_add(count_nonzeros(part) as u64, Relaxed);
        finite.fetch_and(are_finite(part), Relaxed);
    })?;
    Ok((copy, Properties { nonzeros: nonzeros.into_inner().into(), finite: finite.into_inner().into() }))
}
