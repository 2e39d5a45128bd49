//! Holds strided blocks, and finds those that may meet a given one without looking at all.
//!
//! The columns of a matrix have nearly the same hull, but different residues modulo the length of a row. Its rows have
//! the same residues, but different hulls. So blocks are sorted both ways, and a search takes the way with fewer hits.

use std::collections::{BTreeMap, BTreeSet};

use super::Block;

/// Up to this many blocks, looking at all is faster than keeping them sorted.
const MAX_UNSORTED: usize = 48;

/// Blocks of about the same extents. Sorting them by their starts then sorts their ends too, nearly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    modulus: i64,
    /// Powers of two that bound the length of a block's residues, and of its hull.
    width: i64,
    length: i64,
}

impl Class {
    /// The modulus is the stride of which the block takes the smallest share.
    fn of(block: &Block) -> Self {
        let width = |modulus: i64| block.residues(modulus).end - block.residues(modulus).start;
        let modulus = block.strides().max_by_key(|&stride| stride / width(stride)).unwrap_or(1);
        let rounded = |length: i64| (length as u64).next_power_of_two() as i64;
        Self { modulus, width: rounded(width(modulus)), length: rounded(block.hull().end - block.key) }
    }
}

/// The slots of a class, under their lowest keys and under the residues of those.
#[derive(Debug, Clone, Default)]
struct Sorted {
    by_key: BTreeSet<(i64, usize)>,
    by_residue: BTreeSet<(i64, usize)>,
}

#[derive(Debug, Clone)]
pub struct Index<V> {
    slots: Vec<Option<(Block, V)>>,
    vacant: Vec<usize>,
    /// Empty for as long as there are no more than [`MAX_UNSORTED`] slots.
    classes: BTreeMap<Class, Sorted>,
}

impl<V> Default for Index<V> {
    fn default() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), classes: BTreeMap::new() }
    }
}

impl<V> Index<V> {
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Block, V)> {
        self.slots.iter().flatten()
    }

    pub fn get(&self, slot: usize) -> &(Block, V) {
        self.slots[slot].as_ref().expect("the slot was just found")
    }

    fn is_sorted(&self) -> bool {
        self.slots.len() > MAX_UNSORTED
    }

    pub fn insert(&mut self, block: Block, label: V) {
        let was_sorted = self.is_sorted();
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some((block, label));
        if was_sorted {
            self.sort_in(slot);
        } else if self.is_sorted() {
            (0..self.slots.len()).for_each(|slot| self.sort_in(slot));
        }
    }

    fn sort_in(&mut self, slot: usize) {
        let block = &self.get(slot).0;
        let (class, key) = (Class::of(block), block.key);
        let sorted = self.classes.entry(class).or_default();
        sorted.by_key.insert((key, slot));
        sorted.by_residue.insert((key.rem_euclid(class.modulus), slot));
    }

    pub fn remove(&mut self, slot: usize) -> V {
        let (block, label) = self.slots[slot].take().expect("the slot was just found");
        self.vacant.push(slot);
        if self.is_sorted() {
            let class = Class::of(&block);
            let sorted = self.classes.get_mut(&class).expect("every block is in its class");
            sorted.by_key.remove(&(block.key, slot));
            sorted.by_residue.remove(&(block.key.rem_euclid(class.modulus), slot));
            if sorted.by_key.is_empty() {
                self.classes.remove(&class);
            }
        }
        label
    }

    /// The slots of all blocks that share a key with `query`, and perhaps of some others.
    pub fn candidates(&self, query: &Block) -> Vec<usize> {
        if !self.is_sorted() {
            let may_meet = |&slot: &usize| self.slots[slot].as_ref().is_some_and(|(block, _)| block.may_meet(query));
            return (0..self.slots.len()).filter(may_meet).collect();
        }
        let mut found = Vec::new();
        for (class, sorted) in &self.classes {
            let hull = query.hull();
            let by_key = sorted.by_key.range((hull.start - class.length + 1, 0)..(hull.end, 0));

            let residues = query.residues(class.modulus);
            let count = (residues.end - residues.start + class.width - 1).min(class.modulus);
            let start = (residues.start - class.width + 1).rem_euclid(class.modulus);
            let wrapped = sorted.by_residue.range(..(start + count - class.modulus, 0));
            let by_residue = sorted.by_residue.range((start, 0)..(start + count, 0)).chain(wrapped);

            // Walking both in step takes as long as the shorter.
            let shorter = by_key.clone().zip(by_residue.clone()).count();
            if by_key.clone().nth(shorter).is_none() {
                found.extend(by_key.map(|&(_, slot)| slot));
            } else {
                found.extend(by_residue.map(|&(_, slot)| slot));
            }
        }
        found
    }
}
