//! In a product of two lists, spares each copy of an operand the entries that meet nothing there.

use goalc_base::Result;
use goalc_schedule::ir::ReduceOp;
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::memory;
use goalc_tensor::storage::views::picked;

use super::division::Division;
use super::route::Target;
use super::survey::Task;
use crate::distribute::block::Keys;
use crate::distribute::ranks::Ranks;

/// One parcel for all copies is packed once and can be forwarded, which outweighs sparing the receivers a little.
const WORTH_FILTERING: f64 = 0.93;
/// The flags of a filter may take this share of the bytes that it filters.
const FILTER_BYTES: f64 = 0.15;
/// With so many of the other operand's entries for each coordinate, hardly any is missing.
const CROWDED: f64 = 8.0;

/// For each copy of an operand, which coordinates in the shared modes the other operand has there.
pub struct Filter {
    pub keys: Keys,
    bits: u32,
    /// `2^bits` flags for each copy.
    flags: Vec<u64>,
}

impl Filter {
    /// One in which no copy wants anything yet, if an operand's may be worth its cost.
    fn new(task: &Task, division: &Division, operand: usize) -> Option<Self> {
        let (load, copies) = (division.forecast.loads[operand], division.targets[operand].layout.copies());
        let other = task.operands.get(1 - operand.min(1)).filter(|_| task.joins() && copies > 1)?.0;
        let entries = other.facts.census.get().filter(|census| census.dense == 0)?.size.stored as f64;
        let coordinates = volume(&picked(&other.shape, &task.shared_modes(1 - operand)));
        let bits = (coordinates.min(8.0 * entries).log2().ceil() as u32).clamp(6, 32);
        let is_crowded = entries / copies as f64 > CROWDED * coordinates && !load.is_banded;
        let is_dear = 2.0 * (copies << bits) as f64 / 8.0 > FILTER_BYTES * load.received_bytes;
        let filter = || Self { keys: task.shared_keys(operand, bits), bits, flags: vec![0; (copies << bits) / 64] };
        (!is_crowded && !is_dear).then(filter)
    }

    #[inline(always)]
    fn place(&self, copy: usize, key: u64) -> (usize, u64) {
        let flag = copy << self.bits | (key >> (u64::BITS - self.bits)) as usize;
        (flag / 64, 1 << (flag % 64))
    }

    /// Sets the flags of this rank's entries of the other operand.
    fn mark(&mut self, task: &Task, division: &Division, operand: usize, rank: usize) -> Result<()> {
        let (mut foreign, (other, labels)) = (division.grid.clone(), task.operands[1 - operand]);
        foreign.0.retain(|cut| task.mode(operand, cut.label).is_none());
        let (by_copy, keys) = (Target::new(foreign.layout(labels)), task.shared_keys(1 - operand, self.bits));
        for block in other.originals(rank) {
            for (&copy, &key) in by_copy.slots(block)?.iter().zip(&block.keys(&keys)?) {
                let (word, bit) = self.place(copy as usize, key);
                self.flags[word] |= bit;
            }
        }
        Ok(())
    }

    /// The positions that each copy wants, unless that is nearly all of them.
    pub fn apply(
        &self,
        keys: &[u64],
        positions: impl ExactSizeIterator<Item = u32> + Clone,
    ) -> Result<Option<Vec<Vec<u32>>>> {
        let wanted_by = |copy: usize| {
            let (mut wanted, mut count) = (memory::zeroed::<u32>(positions.len())?, 0);
            for position in positions.clone() {
                let (word, bit) = self.place(copy, keys[position as usize]);
                wanted[count] = position;
                count += usize::from(self.flags[word] & bit != 0);
            }
            wanted.truncate(count);
            wanted.shrink_to_fit();
            Ok(wanted)
        };
        let wanted = (0..(self.flags.len() * 64) >> self.bits).map(wanted_by).collect::<Result<Vec<_>>>()?;
        let total: usize = wanted.iter().map(Vec::len).sum();
        Ok(((total as f64) < WORTH_FILTERING * (wanted.len() * positions.len()) as f64).then_some(wanted))
    }
}

impl Ranks {
    /// Each operand's filter, if it has one, from one collective. A division that adds terms needs that for its sum.
    pub(super) fn filters(&mut self, task: &Task, division: &Division) -> Result<Vec<Option<Filter>>> {
        let of_operand = |operand| Filter::new(task, division, operand).filter(|_| division.grid.terms(task.out) == 1);
        let (mut filters, rank) = (Vec::from_iter((0..task.operands.len()).map(of_operand)), self.rank());
        for (operand, filter) in
            filters.iter_mut().enumerate().filter_map(|(operand, own)| Some((operand, own.as_mut()?)))
        {
            self.control.attempt(|| filter.mark(task, division, operand, rank));
        }
        let mut flags = Vec::from_iter(filters.iter().flatten().flat_map(|filter| &filter.flags).copied());
        if !flags.is_empty() {
            self.control.combine("filter", ReduceOp::Or, &mut flags)?;
        }
        filters.iter_mut().flatten().flat_map(|filter| &mut filter.flags).zip(flags).for_each(|(own, all)| *own = all);
        Ok(filters)
    }
}
