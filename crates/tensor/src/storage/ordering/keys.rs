//! Coordinates as single integers that sort as the coordinates do.

use std::borrow::Cow;
use std::ops::Range;

use goalc_base::{Error, Result};

use super::groups::Groups;
use crate::storage::forms::indices::{BLOCK, Indices, bits_for};
use crate::storage::{memory, simd};

/// Entries are numbered in 32 bits while they are sorted and grouped.
pub const MOST_ENTRIES: usize = u32::MAX as usize - 1;

/// The indices of one mode, and its extent.
pub type Mode<'a> = (&'a Indices, u64);

/// A 64-bit key for each entry, computed on demand, with one bit field a mode.
///
/// Where the fields need more than 64 bits, leading modes are replaced by their rank among the entries.
pub struct Keys<'a> {
    fields: Vec<(Cow<'a, Indices>, u32)>,
    len: usize,
}

/// How the keys run from one entry to the next.
#[derive(PartialEq, Eq, PartialOrd, Ord, Clone, Copy)]
pub enum Order {
    Unsorted,
    SortedWithRepeats,
    Increasing,
}

impl<'a> Keys<'a> {
    pub fn new(modes: &[Mode<'a>], len: usize) -> Result<Self> {
        ensure_countable(len)?;
        let fields = modes.iter().map(|&(indices, extent)| (Cow::Borrowed(indices), bits_for(extent))).collect();
        let mut keys = Self { fields, len };
        while keys.bits() > u64::BITS {
            let widths: Vec<u32> = keys.fields.iter().map(|field| field.1).collect();
            let fitting = (1..widths.len()).take_while(|&end| widths[..end].iter().sum::<u32>() <= u64::BITS).count();
            // If not even two fields fit, the wider has over 32 bits and its ranks have fewer.
            let wider = usize::from(widths[1] > widths[0]);
            keys.replace_by_rank(if fitting >= 2 { 0..fitting } else { wider..wider + 1 })?;
        }
        Ok(keys)
    }

    fn replace_by_rank(&mut self, fields: Range<usize>) -> Result<()> {
        let groups = Groups::of(&Self { fields: self.fields.drain(fields.clone()).collect(), len: self.len })?;
        self.fields.insert(fields.start, (Cow::Owned(Indices::U32(groups.numbers()?)), bits_for(groups.len() as u64)));
        Ok(())
    }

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

    pub fn compute(&self, start: usize, keys: &mut [u64]) {
        keys.fill(0);
        let mut shift = 0;
        for (indices, bits) in self.fields.iter().rev().filter(|field| field.1 > 0) {
            indices.pack(start, shift, keys);
            shift += bits;
        }
    }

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

pub fn ensure_countable(entries: usize) -> Result<()> {
    if entries > MOST_ENTRIES {
        return Err(Error::failed(format!(
            "a sparse operand has {entries} entries, and one rank handles at most {MOST_ENTRIES}: use more ranks"
        )));
    }
    Ok(())
}
