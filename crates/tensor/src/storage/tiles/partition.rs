//! A partition of a mode's positions into parts. The positions of a part need not adjoin, so a mode in which two spins
//! alternate has two parts.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use goalc_base::{Error, Result};
use hashbrown::HashMap;

use crate::storage::memory;

/// Positions are numbered in 32 bits.
pub const LONGEST_MODE: u64 = u32::MAX as u64;

/// Parts are numbered in the order of their first positions, and none is empty.
#[derive(Debug, PartialEq, Eq)]
pub struct Partition {
    /// Where each part starts in `positions`, and where the last ends.
    starts: Vec<u32>,
    /// Part by part, and ascending within each.
    positions: Vec<u32>,
    part_of: Vec<u32>,
    /// For each position, how many of its part come before it.
    place_of: Vec<u32>,
}

impl Partition {
    /// Puts the positions that have equal keys into one part.
    pub fn by_key<K: Hash + Eq>(extent: u64, mut key: impl FnMut(usize) -> K) -> Result<Arc<Self>> {
        if extent > LONGEST_MODE {
            return Err(Error::rejected(format!(
                "a mode that is cut into blocks has at most {LONGEST_MODE} positions"
            )));
        }
        memory::ensure_room("the blocks of a mode", extent as f64 * 3.0 * size_of::<u32>() as f64, None)?;
        let array = || memory::zeroed::<u32>(extent as usize);
        let (mut positions, mut part_of, mut place_of) = (array()?, array()?, array()?);
        let (mut numbers, mut sizes) = (HashMap::new(), Vec::new());
        for position in 0..extent as usize {
            let part = *numbers.entry(key(position)).or_insert(sizes.len());
            sizes.resize(sizes.len().max(part + 1), 0);
            (part_of[position], place_of[position]) = (part as u32, sizes[part]);
            sizes[part] += 1;
        }
        let mut starts = vec![0];
        sizes.iter().for_each(|size| starts.push(starts[starts.len() - 1] + size));
        for (position, (&part, &place)) in (0..).zip(part_of.iter().zip(&place_of)) {
            positions[(starts[part as usize] + place) as usize] = position;
        }
        Ok(Arc::new(Self { starts, positions, part_of, place_of }))
    }

    /// One part.
    pub fn whole(extent: u64) -> Result<Arc<Self>> {
        Self::by_key(extent, |_| ())
    }

    /// Consecutive parts of these sizes, none of which is 0.
    pub fn of_sizes(sizes: &[u64]) -> Result<Arc<Self>> {
        let mut parts = sizes.iter().enumerate().flat_map(|(part, &size)| (0..size).map(move |_| part));
        Self::by_key(sizes.iter().fold(0, |sum: u64, &size| sum.saturating_add(size)), |_| parts.next())
    }

    pub fn extent(&self) -> u64 {
        self.positions.len() as u64
    }

    /// The number of parts.
    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn bytes(&self) -> usize {
        size_of::<u32>() * (self.starts.len() + 3 * self.positions.len())
    }

    /// Where a part lies in the list of all positions, part by part.
    pub(super) fn span(&self, part: u32) -> Range<usize> {
        self.starts[part as usize] as usize..self.starts[part as usize + 1] as usize
    }

    pub fn size(&self, part: u32) -> usize {
        self.span(part).len()
    }

    pub fn positions(&self, part: u32) -> &[u32] {
        &self.positions[self.span(part)]
    }

    pub fn part_of(&self, position: usize) -> u32 {
        self.part_of[position]
    }

    pub fn place_of(&self, position: usize) -> usize {
        self.place_of[position] as usize
    }

    /// The coarsest partition that refines both: positions share a part if they do so in each.
    pub fn meet(self: &Arc<Self>, other: &Arc<Self>) -> Result<Arc<Self>> {
        match () {
            _ if other.len() <= 1 || self == other => Ok(self.clone()),
            _ if self.len() <= 1 => Ok(other.clone()),
            _ => Self::by_key(self.extent(), |position| (self.part_of[position], other.part_of[position])),
        }
    }

    /// Cuts each part after every `edge` of its positions.
    pub fn subdivided(self: &Arc<Self>, edge: u32) -> Result<Arc<Self>> {
        if self.starts.windows(2).all(|pair| pair[1] - pair[0] <= edge) {
            return Ok(self.clone());
        }
        Self::by_key(self.extent(), |position| (self.part_of[position], self.place_of[position] / edge))
    }

    /// The sizes of the runs of adjoining positions that share a part.
    pub fn runs(&self) -> Vec<u64> {
        self.part_of.chunk_by(|a, b| a == b).map(|run| run.len() as u64).collect()
    }

    /// For each of this one's parts, those of a finer partition that lie within it.
    pub(super) fn children(&self, finer: &Self) -> Vec<Vec<u32>> {
        let mut children = vec![Vec::new(); self.len()];
        for part in 0..finer.len() as u32 {
            children[self.part_of(finer.positions(part)[0] as usize) as usize].push(part);
        }
        children
    }

    /// The place within its own part here of each position of a finer partition, in the order of [`Partition::span`].
    pub(super) fn places(&self, finer: &Self) -> Result<Vec<u32>> {
        memory::gathered(&self.place_of, &finer.positions)
    }
}
