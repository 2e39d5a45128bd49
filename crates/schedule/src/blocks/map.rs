//! An interval map that also holds strided blocks.

use std::ops::Range;

use rangemap::RangeMap;

use super::index::Index;
use super::split::{intersect, subtract};
use super::{Block, Fallible, MAX_BLOCKS, Overlap, TooIrregular};

/// Gives some keys a value and a label each. With neither, it is a set, in which each key is its own value.
#[derive(Debug, Clone)]
pub struct BlockMap<V = ()> {
    /// Each with the distance from its keys to their values. Neighbours that agree are joined.
    runs: RangeMap<i64, (i64, V)>,
    /// The other blocks, all nested. No two blocks or runs share a key.
    strided: Option<Box<Index<V>>>,
}

impl<V: Copy + Eq> Default for BlockMap<V> {
    fn default() -> Self {
        Self { runs: RangeMap::new(), strided: None }
    }
}

fn run_of<V>((keys, &(shift, _)): (&Range<i64>, &(i64, V))) -> Block {
    Block::run(keys.clone(), keys.start + shift)
}

impl<V: Copy + Eq> BlockMap<V> {
    /// Its blocks: the runs in the order of their keys, and then the rest.
    pub fn iter(&self) -> impl Iterator<Item = (Block, V)> {
        let strided = self.strided.iter().flat_map(|index| index.iter().cloned());
        self.runs.iter().map(|run| (run_of(run), run.1.1)).chain(strided)
    }

    /// Visits the parts of `query` whose keys the map has, as the left of each overlap. Runs come in order.
    #[inline]
    pub fn find(&self, query: &Block, mut visit: impl FnMut(Overlap, V)) -> Fallible<()> {
        let hull = query.hull();
        for run @ (keys, &(shift, label)) in self.runs.overlapping(&hull) {
            if query.is_run() {
                let common = keys.start.max(hull.start)..keys.end.min(hull.end);
                visit(Overlap::of_runs(common, query.value - query.key, shift), label);
            } else {
                intersect(query, &run_of(run), |overlap| visit(overlap, label))?;
            }
        }
        let Some(index) = &self.strided else { return Ok(()) };
        index.candidates(query).into_iter().try_for_each(|slot| {
            let (block, label) = index.get(slot);
            intersect(query, block, |overlap| visit(overlap, *label))
        })
    }

    /// How many pairs of `query` have keys that the map has.
    pub fn count(&self, query: &Block) -> Fallible<u64> {
        let mut count = 0;
        self.find(query, |overlap, _| count += overlap.len()).map(|()| count)
    }

    /// Whether the map has any key of `query`.
    pub fn meets(&self, query: &Block) -> Fallible<bool> {
        if query.is_run() && self.strided.is_none() {
            return Ok(self.runs.overlaps(&query.hull()));
        }
        Ok(self.count(query)? > 0)
    }

    /// Some keys of `query` that the map lacks, if there are any.
    pub fn gap(&self, query: &Block) -> Fallible<Option<Block>> {
        if self.count(query)? == query.len() {
            return Ok(None);
        }
        let mut found = Vec::new();
        self.find(query, |overlap, _| found.push(overlap.left()))?;
        let mut rest = BlockMap::default();
        rest.insert(query.keys(), ())?;
        found.iter().try_for_each(|block| rest.remove(block))?;
        Ok(rest.iter().map(|(block, ())| block).min_by_key(|block| block.key))
    }

    /// Replaces what the map has for the block's keys. If it repeats a key, that gets any one of its values.
    #[inline]
    pub fn insert(&mut self, block: Block, label: V) -> Fallible<()> {
        if block.is_run() && self.strided.is_none() {
            return self.add(block, label);
        }
        for block in block.into_nested()? {
            self.remove_nested(&block)?;
            self.add(block, label)?;
        }
        Ok(())
    }

    /// Removes the block's keys.
    #[inline]
    pub fn remove(&mut self, block: &Block) -> Fallible<()> {
        if block.is_run() && self.strided.is_none() {
            self.runs.remove(block.hull());
            return Ok(());
        }
        block.keys().into_nested()?.iter().try_for_each(|block| self.remove_nested(block))
    }

    /// The block must be nested, and share no key with the map, unless both are runs.
    #[inline]
    fn add(&mut self, block: Block, label: V) -> Fallible<()> {
        if block.is_run() {
            self.runs.insert(block.hull(), (block.value - block.key, label));
            return Ok(());
        }
        let index = self.strided.get_or_insert_default();
        index.insert(block, label);
        if index.len().max(self.runs.len()) > MAX_BLOCKS { Err(TooIrregular) } else { Ok(()) }
    }

    fn remove_nested(&mut self, block: &Block) -> Fallible<()> {
        let mut remains = Vec::new();
        if block.is_run() {
            self.runs.remove(block.hull());
        } else {
            let runs: Vec<_> = self.runs.overlapping(&block.hull()).map(|run| (run_of(run), run.1.1)).collect();
            for (run, label) in runs {
                if let Some(parts) = subtract(&run, block)? {
                    self.runs.remove(run.hull());
                    remains.push((parts, label));
                }
            }
        }
        if let Some(index) = &mut self.strided {
            for slot in index.candidates(block) {
                if let Some(parts) = subtract(&index.get(slot).0, block)? {
                    remains.push((parts, index.remove(slot)));
                }
            }
        }
        self.strided.take_if(|index| index.len() == 0);
        for (parts, label) in remains {
            parts.into_iter().try_for_each(|part| self.add(part, label))?;
        }
        Ok(())
    }
}

/// Visits the keys that two lists of labelled blocks share. The right list must have no key twice.
pub fn join<L: Copy, R: Copy + Eq>(
    left: &[(Block, L)],
    right: &[(Block, R)],
    mut visit: impl FnMut(Overlap, L, R),
) -> Fallible<()> {
    if !are_sorted_runs(left) || !are_sorted_runs(right) {
        let mut map = BlockMap::default();
        for (block, label) in right {
            block.clone().into_nested()?.into_iter().try_for_each(|block| map.add(block, *label))?;
        }
        return left
            .iter()
            .try_for_each(|(block, label)| map.find(block, |overlap, other| visit(overlap, *label, other)));
    }
    let (mut left, mut right) = (left.iter().peekable(), right.iter().peekable());
    while let (Some((a, left_label)), Some((b, right_label))) = (left.peek().copied(), right.peek().copied()) {
        let common = a.key.max(b.key)..a.hull().end.min(b.hull().end);
        left.next_if(|_| a.hull().end == common.end);
        right.next_if(|_| b.hull().end == common.end);
        if !common.is_empty() {
            visit(Overlap::of_runs(common, a.value - a.key, b.value - b.key), *left_label, *right_label);
        }
    }
    Ok(())
}

fn are_sorted_runs<V>(blocks: &[(Block, V)]) -> bool {
    blocks.iter().all(|(block, _)| block.is_run()) && blocks.is_sorted_by(|(a, _), (b, _)| a.hull().end <= b.key)
}
