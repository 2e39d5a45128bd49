//! Groups the entries that have equal keys, by a stable sort, and selects subsets of entries.

use std::ops::Range;
use std::sync::OnceLock;

use goalc_base::Result;
use rayon::prelude::*;

use super::keys::{Keys, Order};
use super::sort::{self, Partition};
use crate::storage::memory;
use crate::storage::memory::budget::CallLimit;

/// Groups of entries with equal keys, in increasing order of key. Within a group, entries keep their order.
#[derive(Debug)]
pub struct Groups {
    /// The entries, group after group; `None` if they already lie so.
    pub order: Option<Vec<u32>>,
    /// Where each group starts in that order, and then the number of entries.
    pub starts: Vec<u32>,
}

impl Groups {
    pub fn of(keys: &Keys) -> Result<Self> {
        if keys.order() != Order::Unsorted {
            let starts = starts_of_runs(keys.len(), &|entries, run_keys| keys.compute(entries.start, run_keys))?;
            return Ok(Self { order: None, starts });
        }
        let Partition { mut items, lengths, low_bits } = sort::partition(keys, 0, |entry| entry as u32)?;
        let spares = sort::claim_spare_buckets::<u32>(&lengths)?;
        memory::split(&mut items, lengths)
            .into_par_iter()
            .for_each_init(Vec::new, |spare, bucket| sort::radix_sort(bucket, low_bits, spare));
        drop(spares);
        let starts = starts_of_runs(items.len(), &|entries, run_keys| {
            run_keys.iter_mut().zip(&items[entries]).for_each(|(key, item)| *key = item.0);
        })?;
        let order = memory::filled(items.len(), |start, chunk| {
            chunk.iter_mut().zip(&items[start..]).for_each(|(entry, item)| *entry = item.1);
        })?;
        Ok(Self { order: Some(order), starts })
    }

    /// The rows that have entries, given where all rows start.
    pub fn of_rows(starts: &[u32]) -> Result<Self> {
        let mut starts = memory::joined(&[starts])?;
        starts.dedup();
        Ok(Self { order: None, starts })
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// The first entry of each group.
    pub fn firsts(&self) -> Result<Vec<u32>> {
        let starts = &self.starts[..self.len()];
        self.order.as_ref().map_or_else(|| memory::joined(&[starts]), |order| memory::gathered(order, starts))
    }

    /// The group of each entry.
    pub fn numbers(&self) -> Result<Vec<u32>> {
        let in_order = range_of_each(&self.starts)?;
        let Some(order) = &self.order else { return Ok(in_order) };
        let mut numbers = memory::zeroed(order.len())?;
        order.iter().zip(in_order).for_each(|(&entry, number)| numbers[entry as usize] = number);
        Ok(numbers)
    }
}

/// Expands offsets, such as those of CSR: for each position, the number of the range that it lies in.
pub fn range_of_each(starts: &[u32]) -> Result<Vec<u32>> {
    memory::filled(starts[starts.len() - 1] as usize, |first, chunk: &mut [u32]| {
        let before = starts.partition_point(|&start| start as usize <= first);
        for &start in &starts[before..] {
            let Some(step) = chunk.get_mut(start as usize - first) else { break };
            *step += 1;
        }
        chunk.iter_mut().fold(before as u32 - 1, |range, slot| {
            *slot += range;
            *slot
        });
    })
}

/// Where the key changes, and then `len`.
fn starts_of_runs(len: usize, keys_of: &(dyn Fn(Range<usize>, &mut [u64]) + Sync)) -> Result<Vec<u32>> {
    let claim = memory::claim_array::<u32>(len)?;
    let mut pieces = memory::map_chunks(len, &|entries| {
        // The keys that are compared at a time, on the stack.
        const STEP: usize = 1024;
        let mut starts = if entries.start == 0 { vec![0] } else { Vec::new() };
        let (mut keys, mut found) = ([0; STEP + 1], [0; STEP + 1]);
        for before in entries.step_by(STEP) {
            let keys = &mut keys[..(STEP + 1).min(len - before)];
            keys_of(before..before + keys.len(), keys);
            let mut count = 0;
            for (entry, pair) in (before + 1..).zip(keys.windows(2)) {
                found[count] = entry as u32;
                count += usize::from(pair[0] != pair[1]);
            }
            starts.extend_from_slice(&found[..count]);
        }
        starts
    });
    drop(claim);
    pieces.push(vec![len as u32]);
    memory::joined(&pieces.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

/// The positions of the entries that `mark` keeps. `mark` gets the position of a block and its flags, all true, and
/// clears those to leave out.
pub fn select(len: usize, mark: &(dyn Fn(usize, &mut [bool]) + Sync)) -> Result<Vec<u32>> {
    super::keys::ensure_countable(len)?;
    let (limit, failure) = (CallLimit::current(), OnceLock::new());
    let pieces = memory::map_chunks(len, &|entries| {
        let mut flags = vec![true; entries.len()];
        mark(entries.start, &mut flags);
        let (mut kept, mut count) = (vec![0; entries.len()], 0);
        for (entry, keep) in entries.zip(flags) {
            kept[count] = entry as u32;
            count += usize::from(keep);
        }
        let _entered = limit.enter();
        let claim = memory::claim_array::<u32>(count).map_err(|error| failure.set(error));
        if claim.is_ok() && failure.get().is_none() { kept[..count].to_vec() } else { Vec::new() }
    });
    failure.into_inner().map_or(Ok(()), Err)?;
    memory::joined(&pieces.iter().map(Vec::as_slice).collect::<Vec<_>>())
}
