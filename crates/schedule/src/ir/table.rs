//! A value for each operation of a whole schedule.

use std::ops::{Index, IndexMut, Range};

use super::{OpId, Schedule};

#[derive(Debug, Clone)]
pub struct PerOp<T> {
    /// Where each rank's values start, and where the last end.
    starts: Vec<u32>,
    values: Vec<T>,
}

impl<T> PerOp<T> {
    pub fn from_fn(schedule: &Schedule, value: impl FnMut(OpId) -> T) -> Self {
        let mut starts = vec![0];
        schedule.ranks.iter().for_each(|rank| starts.push(starts[starts.len() - 1] + rank.len()));
        let mut values = Vec::with_capacity(starts[schedule.ranks.len()] as usize);
        values.extend(schedule.ops().map(|(id, _)| id).map(value));
        Self { starts, values }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// An operation's number among those of all ranks.
    pub fn position(&self, id: OpId) -> usize {
        (self.starts[id.rank as usize] + id.index) as usize
    }

    pub fn positions(&self, rank: u32) -> Range<usize> {
        self.starts[rank as usize] as usize..self.starts[rank as usize + 1] as usize
    }

    pub fn of_rank(&self, rank: u32) -> &[T] {
        &self.values[self.positions(rank)]
    }
}

impl<T> Index<OpId> for PerOp<T> {
    type Output = T;

    fn index(&self, id: OpId) -> &T {
        &self.values[self.position(id)]
    }
}

impl<T> IndexMut<OpId> for PerOp<T> {
    fn index_mut(&mut self, id: OpId) -> &mut T {
        let position = self.position(id);
        &mut self.values[position]
    }
}
