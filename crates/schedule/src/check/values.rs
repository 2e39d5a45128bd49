//! Runs a schedule on symbolic data. Work grows with the number of intervals, and not with their lengths.

use std::ops::Range;

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;
use hashbrown::HashMap;
use rangemap::RangeMap;
use smallvec::SmallVec;

use super::Flow;
use crate::ir::{Action, BufferId, OpId, Origin, ReduceOp, Region, Schedule};

/// Intervals that one run may move: this many, and some more for each operation.
const MAX_MOVED: (usize, usize) = (1 << 26, 64);

pub type TermId = u32;

/// An array of values, known by how it was made.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Term {
    /// What a buffer held at the start.
    Input { rank: u32, buffer: BufferId },
    /// What a kernel wrote to one of its regions.
    Kernel { rank: u32, origin: Origin, region: usize },
    /// Element i is `left[i] op right[i + offset]`.
    Reduced { op: ReduceOp, left: TermId, right: TermId, offset: i64 },
}

/// Equal terms get equal numbers, and operands get lower ones than their results.
#[derive(Default)]
pub struct Terms {
    pub all: Vec<Term>,
    numbers: HashMap<Term, TermId>,
}

impl Terms {
    fn intern(&mut self, term: Term) -> TermId {
        *self.numbers.entry(term).or_insert_with_key(|term| {
            self.all.push(term.clone());
            self.all.len() as TermId - 1
        })
    }
}

/// Position x holds element `x + shift` of a term.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Value {
    pub term: TermId,
    pub shift: i64,
}

/// The written parts of a region, with positions counted from its start.
pub type Pieces = SmallVec<[(Range<u64>, Value); 1]>;

/// Every buffer of every rank at the end of a run.
pub struct Memory {
    buffers: HashMap<(u32, BufferId), RangeMap<u64, Value>>,
    /// What each kernel was given to read.
    pub kernel_inputs: HashMap<(u32, Origin), Vec<Pieces>>,
    moved: usize,
}

impl Memory {
    /// The schedule must have passed the local checks.
    pub fn after(schedule: &Schedule, flow: &Flow, terms: &mut Terms) -> Result<Self> {
        let mut memory = Self { buffers: HashMap::new(), kernel_inputs: HashMap::new(), moved: 0 };
        for buffer in schedule.buffer_ids().filter(|&id| schedule.buffer(id).role.is_input()) {
            for rank in schedule.ranks.iter().filter(|rank| rank.length(buffer) > 0) {
                let term = terms.intern(Term::Input { rank: rank.id, buffer });
                memory.fill(rank.id, buffer.region(0..rank.length(buffer)), term);
            }
        }
        let limit = MAX_MOVED.0 + MAX_MOVED.1 * flow.events.len() / 2;
        let mut travelling: HashMap<OpId, Pieces> = HashMap::new();
        for id in flow.operations(schedule) {
            let (rank, op) = (id.rank, schedule.op(id));
            match (&op.action, op.action.message().and_then(|message| message.region())) {
                (Action::Send(_), Some(region)) => {
                    drop(travelling.insert(flow.matching.partner(id), memory.read(rank, region)))
                }
                (Action::Recv(_), Some(region)) => {
                    memory.write(rank, region, travelling.remove(&id).unwrap_or_default())
                }
                (&Action::Copy { from, to }, _) => memory.write(rank, to, memory.read(rank, from)),
                (Action::Reduce(reduce), _) => {
                    let (left, right) = (memory.read(rank, reduce.left), memory.read(rank, reduce.right));
                    memory.write(rank, reduce.into, combine(&reduce.op, &left, &right, terms));
                }
                (Action::Exec(_), _) => {
                    let inputs = op.action.reads().map(|region| memory.read(rank, region)).collect();
                    memory.kernel_inputs.insert((rank, op.origin), inputs);
                    for (region, written) in op.action.writes().enumerate() {
                        memory.fill(rank, written, terms.intern(Term::Kernel { rank, origin: op.origin, region }));
                    }
                }
                _ => {}
            }
            if memory.moved > limit {
                let message = format!("the data is cut into too many pieces to follow: the limit is {limit} moves");
                return Err(schedule.blame(Diagnostic::new(message), rank, op, "").into());
            }
        }
        Ok(memory)
    }

    pub fn read(&self, rank: u32, region: Region) -> Pieces {
        let Some(buffer) = self.buffers.get(&(rank, region.buffer)).filter(|_| !region.is_empty()) else {
            return Pieces::new();
        };
        let piece = |(range, value): (&Range<u64>, &Value)| {
            let within = range.start.max(region.start) - region.start..range.end.min(region.end) - region.start;
            (within, Value { shift: value.shift + region.start as i64, ..*value })
        };
        buffer.overlapping(region.range()).map(piece).collect()
    }

    fn write(&mut self, rank: u32, region: Region, pieces: Pieces) {
        self.moved += pieces.len();
        let buffer = self.buffers.entry((rank, region.buffer)).or_default();
        for (within, value) in pieces {
            buffer.insert(region.slice(within).range(), Value { shift: value.shift - region.start as i64, ..value });
        }
    }

    fn fill(&mut self, rank: u32, region: Region, term: TermId) {
        self.write(rank, region, smallvec::smallvec![(0..region.len(), Value { term, shift: 0 })]);
    }
}

/// Pairs up two lists of pieces that cover the same positions.
pub fn overlay<'a>(left: &'a Pieces, right: &'a Pieces) -> impl Iterator<Item = (Range<u64>, Value, Value)> + 'a {
    let (mut left, mut right) = (left.iter().peekable(), right.iter().peekable());
    std::iter::from_fn(move || {
        let (a, b) = (*left.peek()?, *right.peek()?);
        let common = a.0.start.max(b.0.start)..a.0.end.min(b.0.end);
        left.next_if(|piece| piece.0.end == common.end);
        right.next_if(|piece| piece.0.end == common.end);
        Some((common, a.1, b.1))
    })
}

fn combine(op: &ReduceOp, left: &Pieces, right: &Pieces, terms: &mut Terms) -> Pieces {
    let reduced = |(range, a, b): (_, Value, Value)| {
        let term =
            terms.intern(Term::Reduced { op: op.clone(), left: a.term, right: b.term, offset: b.shift - a.shift });
        (range, Value { term, shift: a.shift })
    };
    overlay(left, right).map(reduced).collect()
}
