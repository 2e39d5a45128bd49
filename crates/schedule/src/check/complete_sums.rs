//! Recognises the reductions over all ranks, checking once those that differ only by a rotation of the ranks.
//!
//! Where each of p blocks is summed in its own order, a plain proof follows p terms of p leaves to each of p ranks. Here
//! a sum is a *pattern*, which has its ranks relative to its first operand's, and that rank. Rotated sums then share a
//! pattern. All complete sums get one term, so neighbouring blocks join and the work follows the operations.

use hashbrown::HashMap;

use crate::blocks::{Block, BlockMap, Fallible};
use crate::ir::{BufferId, ReduceOp};

/// The pattern of one rank's input.
const INPUT: u32 = 0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pattern {
    left: u32,
    right: u32,
    /// How many ranks further on the right operand starts.
    distance: u32,
    leaves: u32,
}

#[derive(Clone, Copy)]
struct Sum {
    pattern: u32,
    first_rank: u32,
}

/// What a pattern with as many leaves as there are ranks turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Coverage {
    Faulty,
    Complete { is_ascending: bool },
}

pub struct CompleteSums {
    size: u32,
    source: BufferId,
    op: ReduceOp,
    /// The terms that reduce the same element of some ranks' sources.
    sums: HashMap<u32, Sum>,
    patterns: Vec<Pattern>,
    numbers: HashMap<Pattern, u32>,
    coverage: HashMap<u32, Coverage>,
    /// The terms that stand for the complete sums that are not in rank order, and for those that are.
    examples: [Option<u32>; 2],
    completed: BlockMap,
    /// Whether some element was completed twice. The two may then differ in their bits, which one term would hide.
    pub has_repeats: bool,
    /// Whether any sum was replaced by another.
    pub has_replaced: bool,
}

impl CompleteSums {
    pub fn new(size: u32, source: BufferId, op: ReduceOp) -> Self {
        let patterns = vec![Pattern { left: INPUT, right: INPUT, distance: 0, leaves: 1 }];
        let (sums, numbers, coverage, examples, completed) = Default::default();
        Self {
            size,
            source,
            op,
            sums,
            patterns,
            numbers,
            coverage,
            examples,
            completed,
            has_repeats: false,
            has_replaced: false,
        }
    }

    pub fn note_input(&mut self, term: u32, rank: u32, buffer: BufferId) {
        if buffer == self.source {
            self.sums.insert(term, Sum { pattern: INPUT, first_rank: rank });
        }
    }

    /// Takes note of a term that reduces equal elements of its operands, and returns the term to use in its place for
    /// the values of `elements`.
    pub fn note_reduction(&mut self, term: u32, op: &ReduceOp, operands: [u32; 2], elements: &Block) -> Fallible<u32> {
        let [Some(left), Some(right)] = operands.map(|operand| self.sums.get(&operand).copied()) else {
            return Ok(term);
        };
        let leaves = self.patterns[left.pattern as usize].leaves + self.patterns[right.pattern as usize].leaves;
        if *op != self.op || leaves > self.size {
            return Ok(term);
        }
        let distance = (right.first_rank + self.size - left.first_rank) % self.size;
        let pattern = Pattern { left: left.pattern, right: right.pattern, distance, leaves };
        let pattern = *self.numbers.entry(pattern).or_insert_with(|| {
            self.patterns.push(pattern);
            self.patterns.len() as u32 - 1
        });
        if leaves < self.size {
            self.sums.insert(term, Sum { pattern, first_rank: left.first_rank });
            return Ok(term);
        }
        let Coverage::Complete { is_ascending } = self.coverage_of(pattern) else { return Ok(term) };
        let elements = elements.inverse().keys();
        self.has_repeats |= self.completed.meets(&elements)?;
        self.completed.insert(elements, ())?;
        let example = *self.examples[usize::from(is_ascending && left.first_rank == 0)].get_or_insert(term);
        self.has_replaced |= example != term;
        Ok(example)
    }

    fn coverage_of(&mut self, pattern: u32) -> Coverage {
        *self.coverage.entry(pattern).or_insert_with(|| {
            let (mut pending, mut ranks) = (vec![(pattern, 0)], Vec::new());
            while let Some((pattern, first_rank)) = pending.pop() {
                match self.patterns[pattern as usize] {
                    _ if pattern == INPUT => ranks.push(first_rank),
                    Pattern { left, right, distance, .. } => {
                        pending.extend([(right, (first_rank + distance) % self.size), (left, first_rank)]);
                    }
                }
            }
            let is_ascending = ranks.is_sorted();
            ranks.sort_unstable();
            if ranks.into_iter().eq(0..self.size) { Coverage::Complete { is_ascending } } else { Coverage::Faulty }
        })
    }
}
