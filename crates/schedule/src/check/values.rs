//! Runs a schedule on symbolic data. Work grows with the number of blocks that move, and not with their sizes.

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;
use hashbrown::HashMap;

use super::Flow;
use super::terms::{Pieces, Term, TermId, Terms};
use crate::blocks::{Block, BlockMap, Fallible, join};
use crate::ir::{Action, BufferId, Message, OpId, Origin, Region, Schedule};

/// Blocks that any run may move. That takes some seconds.
const BASE_MOVES: usize = 1 << 26;
/// Further blocks for each operation, so that long schedules of the usual kind always fit.
const MOVES_PER_OPERATION: usize = 64;

/// The buffers of all ranks, at some point of a run.
pub struct Memory<'a> {
    schedule: &'a Schedule,
    /// For each address, a term and its element.
    buffers: HashMap<(u32, BufferId), BlockMap<TermId>>,
    /// What each kernel was given to read.
    pub kernel_inputs: HashMap<(u32, Origin), Vec<Pieces>>,
    /// The data of the messages that have been sent, under their receives.
    pub messages: HashMap<OpId, Pieces>,
    moves: usize,
}

impl<'a> Memory<'a> {
    /// The schedule must have passed the local checks.
    pub fn at_start(schedule: &'a Schedule, terms: &mut Terms) -> Result<Self> {
        let (buffers, kernel_inputs, messages) = Default::default();
        let mut memory = Self { schedule, buffers, kernel_inputs, messages, moves: 0 };
        for buffer in schedule.buffer_ids().filter(|&id| schedule.buffer(id).role.is_input()) {
            for rank in schedule.ranks.iter().filter(|rank| rank.length(buffer) > 0) {
                let term = terms.input(rank.id, buffer);
                memory.fill(rank.id, buffer.region(0..rank.length(buffer)), term)?;
            }
        }
        Ok(memory)
    }

    /// The memory at the end of a run.
    pub fn after(schedule: &'a Schedule, flow: &Flow, terms: &mut Terms) -> Result<Self> {
        Self::after_keeping(schedule, flow, terms, |_| false)
    }

    /// The same, with the messages to some ranks still in `messages`.
    pub fn after_keeping(
        schedule: &'a Schedule,
        flow: &Flow,
        terms: &mut Terms,
        keeps_messages: impl Fn(u32) -> bool,
    ) -> Result<Self> {
        let mut memory = Self::at_start(schedule, terms)?;
        let limit = BASE_MOVES + MOVES_PER_OPERATION * flow.events.len() / 2;
        for id in flow.operations(schedule) {
            let op = schedule.op(id);
            let refuse = |cause: String| schedule.blame(Diagnostic::new(cause), id.rank, op, "");
            match op.action.message().and_then(Message::region) {
                Some(region) if op.action.is_send() => {
                    let data = memory.read(id.rank, region).map_err(|cause| refuse(cause.into()))?;
                    memory.messages.insert(flow.matching.partner(id), data);
                }
                Some(_) if keeps_messages(id.rank) => {
                    let data = memory.messages[&id].clone();
                    memory.perform(id, terms).map_err(|cause| refuse(cause.into()))?;
                    memory.messages.insert(id, data);
                }
                _ => memory.perform(id, terms).map_err(|cause| refuse(cause.into()))?,
            }
            if memory.moves > limit {
                return Err(refuse(format!(
                    "the data is cut into too many pieces to follow: the limit is {limit} moves"
                ))
                .into());
            }
        }
        Ok(memory)
    }

    /// Does what an operation does to its own rank's memory. A receive takes its data out of `messages`.
    pub fn perform(&mut self, id: OpId, terms: &mut Terms) -> Fallible<()> {
        let (rank, op) = (id.rank, self.schedule.op(id));
        match &op.action {
            Action::Recv(message) => match (message.region(), self.messages.remove(&id)) {
                (Some(region), Some(mut data)) => {
                    if self.schedule.symmetry.is_some() {
                        data.iter_mut().for_each(|(_, term)| *term = terms.of_peer(self.schedule, message.peer, *term));
                    }
                    self.write(rank, region, data)
                }
                _ => Ok(()),
            },
            &Action::Copy { from, to } => self.write(rank, to, self.read(rank, from)?),
            Action::Reduce(reduce) => {
                let (left, right) = (self.read(rank, reduce.left)?, self.read(rank, reduce.right)?);
                self.write(rank, reduce.into, terms.reduce(&reduce.op, &left, &right)?)
            }
            Action::Exec(_) => {
                let inputs = op.action.reads().map(|region| self.read(rank, region)).collect::<Fallible<_>>()?;
                self.kernel_inputs.insert((rank, op.origin), inputs);
                op.action.writes().enumerate().try_for_each(|(region, written)| {
                    self.fill(rank, written, terms.intern(Term::Kernel { rank, origin: op.origin, region }))
                })
            }
            Action::Send(_) | Action::Calc { .. } => Ok(()),
        }
    }

    pub fn read(&self, rank: u32, region: Region) -> Fallible<Pieces> {
        let mut pieces = Pieces::new();
        if let Some(buffer) = self.buffers.get(&(rank, region.buffer)) {
            for block in &self.schedule.layouts.blocks(region)? {
                buffer.find(&block.inverse(), |overlap, term| pieces.push((overlap.left_to_right(), term)))?;
            }
        }
        Ok(pieces)
    }

    fn write(&mut self, rank: u32, region: Region, pieces: Pieces) -> Fallible<()> {
        self.moves += pieces.len();
        let buffer = self.buffers.entry((rank, region.buffer)).or_default();
        if region.is_contiguous() {
            return (pieces.into_iter())
                .try_for_each(|(block, term)| buffer.insert(block.moved(region.start as i64, 0), term));
        }
        let addresses = Vec::from_iter(self.schedule.layouts.blocks(region)?.into_iter().map(|block| (block, ())));
        let mut placed = Vec::new();
        join(&addresses, &pieces, |overlap, (), term| placed.push((overlap.left_to_right(), term)))?;
        self.moves += placed.len();
        placed.into_iter().try_for_each(|(block, term)| buffer.insert(block, term))
    }

    fn fill(&mut self, rank: u32, region: Region, term: TermId) -> Fallible<()> {
        self.write(rank, region, smallvec::smallvec![(Block::run(0..region.len() as i64, 0), term)])
    }
}

/// Some positions of a region of that length which the pieces leave out, if there are any.
pub fn unwritten(pieces: &Pieces, len: u64) -> Fallible<Option<Block>> {
    if pieces.iter().map(|(block, _)| block.len()).sum::<u64>() == len {
        return Ok(None);
    }
    let mut written = BlockMap::default();
    pieces.iter().try_for_each(|(block, _)| written.insert(block.keys(), ()))?;
    written.gap(&Block::run(0..len as i64, 0))
}
