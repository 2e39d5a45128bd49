//! Looks for blocks in an array or a list on ranks, by the method of one process. Each rank examines its own part, and
//! all combine what they have seen, so all find the same map.

use goalc_base::Result;
use goalc_schedule::ir::ReduceOp;
use goalc_tensor::Symmetry;
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::memory;
use goalc_tensor::storage::tiles::TileMap;
use goalc_tensor::storage::tiles::find::{DENSEST, Fibres, add_patterns, are_large, is_worth_tiling};
use goalc_tensor::storage::tiles::map::{Grid, Parts};
use goalc_tensor::storage::tiles::partition::Partition;

use crate::distribute::control::Word;
use crate::distribute::ranks::Ranks;
use crate::distribute::value::Distributed;

/// A tensor is not searched if the ranks would have to combine more than so many words.
const MOST_WORDS: f64 = (1 << 21) as f64;

impl Ranks {
    pub(super) fn find_blocks(&mut self, value: &Distributed) -> Result<Option<TileMap>> {
        let (own, shape) = (value.originals(self.rank()), &value.shape);
        if shape.len() < 2 {
            return Ok(None);
        }
        let suspects = || own.iter().try_fold(false, |any, block| Ok(any || block.tensor.may_have_blocks()?));
        let suspects = self.control.attempt(suspects).unwrap_or(false);
        if self.control.round(&[Word::any(suspects)])? == [0] {
            return Ok(None);
        }
        self.inspect([value])?;
        let grid = if value.is_dense() { self.grid_of_array(value)? } else { self.grid_of_list(value)? };
        let count = |grid: &Grid| grid.iter().map(|partition| partition.len() as f64).product::<f64>();
        let Some(grid) = grid.filter(|grid| count(grid) <= 64.0 * MOST_WORDS) else { return Ok(None) };

        let mut marks = vec![0u64; (count(&grid) as usize).div_ceil(64)];
        let mut mark = |parts: &[u32]| {
            let tile = grid.iter().zip(parts).fold(0, |tile, (own, &part)| tile * own.len() + part as usize);
            marks[tile / 64] |= 1 << (tile % 64);
        };
        self.control.attempt(|| {
            own.iter().try_for_each(|block| block.tensor.visit_nonzero_tiles(&block.origin, &grid, &mut mark))
        });
        self.control.combine("blocks", ReduceOp::Or, &mut marks)?;
        let (found, stored) = (marks.iter().map(|word| word.count_ones() as usize).sum(), value.size().stored as f64);
        if !are_large(found, stored) {
            return Ok(None);
        }
        let parts = |mut tile: usize| {
            let digit = |own: &std::sync::Arc<Partition>| {
                let part = tile % own.len();
                tile /= own.len();
                part as u32
            };
            Parts::from_iter(grid.iter().rev().map(digit)).into_iter().rev().collect()
        };
        let tiles = (0..64 * marks.len()).filter(|tile| marks[tile / 64] >> (tile % 64) & 1 == 1).map(parts).collect();
        let map = self.all_or_abort(TileMap::of_orbits(grid, Symmetry::none(shape.len()), tiles))?;
        let pays = if value.is_dense() { map.stored() <= DENSEST * volume(shape) } else { map.stored() == stored };
        Ok(pays.then_some(map))
    }

    fn grid_of_array(&mut self, value: &Distributed) -> Result<Option<Grid>> {
        let mut modes = self.all_or_abort(Fibres::of_each_mode(&value.shape))?;
        let lengths = Vec::from_iter(modes.iter().map(|fibres| fibres.points().div_ceil(64)));
        if lengths.iter().sum::<usize>() as f64 > MOST_WORDS {
            return Ok(None);
        }
        let (mut marks, own) = (vec![0u64; lengths.iter().sum()], value.originals(self.rank()));
        self.control.attempt(|| {
            let mut all = modes.iter().zip(memory::split(&mut marks, lengths.clone()));
            all.try_for_each(|(fibres, marks)| {
                own.iter().try_for_each(|block| fibres.mark(&block.tensor, &block.origin, marks))
            })
        });
        self.control.combine("blocks", ReduceOp::Or, &mut marks)?;
        modes
            .iter_mut()
            .zip(memory::split(&mut marks, lengths))
            .for_each(|(fibres, marks)| fibres.observe_marks(marks));
        Ok(Some(self.all_or_abort(modes.into_iter().map(Fibres::partition).collect())?).filter(is_worth_tiling))
    }

    fn grid_of_list(&mut self, value: &Distributed) -> Result<Option<Grid>> {
        let lengths = Vec::from_iter(value.shape.iter().map(|&extent| extent as usize));
        if lengths.iter().sum::<usize>() as f64 > MOST_WORDS.min(value.size().stored as f64) {
            return Ok(None);
        }
        let (mut patterns, own) = (vec![0u64; lengths.iter().sum()], value.originals(self.rank()));
        self.control.attempt(|| {
            let mut modes = memory::split(&mut patterns, lengths.clone());
            own.iter().try_for_each(|block| {
                block.tensor.coordinates().map(|entries| add_patterns(&entries, &block.origin, &mut modes))
            })
        });
        self.control.combine("blocks", ReduceOp::Sum, &mut patterns)?;
        let partition = |patterns: &mut [u64]| Partition::by_key(patterns.len() as u64, |position| patterns[position]);
        self.all_or_abort(memory::split(&mut patterns, lengths).into_iter().map(partition).collect()).map(Some)
    }
}
