//! Sort keys: an entry's coordinates packed into one integer, so that integers sort as the coordinates do.

use std::borrow::Cow;
use std::ops::Range;

use goalc_base::{Error, Result};

use crate::storage::forms::indices::{BLOCK, Indices};
use crate::storage::{memory, simd};

/// The most entries of a sparse operand on one rank. They are numbered in 32 bits while they are sorted and grouped.
pub const MOST_ENTRIES: usize = u32::MAX as usize - 1;

/// The indices of one mode, and its extent.
pub type Mode<'a> = (&'a Indices, u64);

/// A 64-bit key for each entry, computed on demand, with one bit field for each mode.
pub struct Keys<'a> {
    /// The indices and the number of bits of each field, the most significant first.
    pub(super) fields: Vec<(Cow<'a, Indices>, u32)>,
    pub(super) len: usize,
}

/// How far a list of keys is sorted.
#[derive(PartialEq, Eq, PartialOrd, Ord, Clone, Copy)]
pub enum Order {
    Unsorted,
    SortedWithRepeats,
    Increasing,
}

impl Keys<'_> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bits(&self) -> u32 {
        self.fields.iter().map(|field| field.1).sum()
    }

    /// Calls `visit` with the position and keys of each block of a range of entries.
    #[inline(always)]
    pub fn for_blocks(&self, entries: Range<usize>, mut visit: impl FnMut(usize, &[u64])) {
        let mut block = [0; BLOCK];
        for start in entries.clone().step_by(BLOCK) {
            let block = &mut block[..BLOCK.min(entries.end - start)];
            self.compute(start, block);
            visit(start, block);
        }
    }

    /// Writes the keys of the entries from `start` on.
    pub fn compute(&self, start: usize, keys: &mut [u64]) {
        keys.fill(0);
        let mut shift = 0;
        for (indices, bits) in self.fields.iter().rev().filter(|field| field.1 > 0) {
            indices.pack(start, shift, keys);
            shift += bits;
        }
    }

    /// Checks in parallel whether the keys are sorted, and whether any repeat.
    pub fn order(&self) -> Order {
        let order_of = |entries: Range<usize>| {
            let mut order = Order::Increasing;
            let mut block = [0; BLOCK + 1];
            for start in entries.clone().step_by(BLOCK) {
                let block = &mut block[..(BLOCK + 1).min(self.len - start)];
                self.compute(start, block);
                let (falls, repeats) = simd::vectorised(
                    #[inline(always)]
                    || {
                        let pairs = block.iter().zip(&block[1..]);
                        pairs.fold((false, false), |(falls, repeats), (a, b)| (falls | (a > b), repeats | (a == b)))
                    },
                );
                if falls {
                    return Order::Unsorted;
                } else if repeats {
                    order = Order::SortedWithRepeats;
                }
            }
            order
        };
        memory::map_chunks(self.len, &order_of).into_iter().min().unwrap_or(Order::Increasing)
    }
}

/// Refuses more entries than [`MOST_ENTRIES`].
pub fn ensure_countable(entries: usize) -> Result<()> {
    if entries > MOST_ENTRIES {
        return Err(Error::failed(format!(
            "a sparse operand has {entries} entries, and one rank handles at most {MOST_ENTRIES}: use more ranks"
        )));
    }
    Ok(())
}
