//! The symmetry under which rank 0's part stands for a whole schedule.
//!
//! The ranks form a group, and rank `g` does what rank 0 does with every peer `q` replaced by `g · q`. Some buffers
//! have one block for each rank, and there block `b` is replaced by block `g · b`. So the *frame* of rank `g` is a
//! numbering of ranks and blocks in which its part reads exactly as rank 0's does.

use std::ops::Range;

use super::{Action, BufferId, Collective, Ensure, Region, Schedule};

/// How two rank numbers compose.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    /// By addition, modulo the rank count.
    Rotation,
    /// By exclusive or, on a rank count that is a power of two.
    Xor,
}

#[derive(Debug, Clone)]
pub struct Symmetry {
    pub group: Group,
    pub size: u32,
    /// For each buffer whose blocks move with the ranks, the elements in one block.
    pub block_lengths: Vec<Option<u64>>,
}

impl Symmetry {
    /// The rank or block that rank `frame` has in the place of rank 0's `number`.
    pub fn apply(&self, frame: u32, number: u32) -> u32 {
        match self.group {
            Group::Rotation => (frame + number) % self.size,
            Group::Xor => frame ^ number,
        }
    }

    pub fn inverse(&self, frame: u32) -> u32 {
        match self.group {
            Group::Rotation => (self.size - frame) % self.size,
            Group::Xor => frame,
        }
    }

    /// Ranks from which all others can be composed.
    pub fn generators(&self) -> Vec<u32> {
        match self.group {
            Group::Rotation => vec![1],
            Group::Xor => (0..self.size.ilog2()).map(|bit| 1 << bit).collect(),
        }
    }

    pub fn block_length(&self, buffer: BufferId) -> Option<u64> {
        self.block_lengths.get(buffer.index()).copied().flatten()
    }

    /// The address that rank `frame` has in the place of rank 0's `address`.
    pub fn address(&self, frame: u32, buffer: BufferId, address: u64) -> u64 {
        let Some(length) = self.block_length(buffer) else { return address };
        u64::from(self.apply(frame, (address / length) as u32)) * length + address % length
    }

    /// Cuts some addresses of a buffer at the edges of its blocks.
    pub fn cut(&self, buffer: BufferId, addresses: Range<u64>) -> impl Iterator<Item = Range<u64>> + use<> {
        let (length, end) = (self.block_length(buffer), addresses.end);
        let piece_from = move |start: u64| {
            (start < end).then(|| start..length.map_or(end, |length| end.min((start / length + 1) * length)))
        };
        std::iter::successors(piece_from(addresses.start), move |piece| piece_from(piece.end))
    }

    /// Whether every rank's part can be had from rank 0's by moving whole blocks, and rank 0's claim implies theirs.
    pub fn holds_for(&self, part: &Schedule) -> bool {
        let is_in_one_block = |region: Region| {
            let hull = part.layouts.hull(region);
            region.is_empty() || self.cut(region.buffer, hull.range()).nth(1).is_none()
        };
        let moves_with_rank = |action: &Action| {
            self.copies_all_blocks(part, action) || action.accesses().iter().all(|&(_, region)| is_in_one_block(region))
        };
        // Classic messages may be matched by their timing, which no symmetry fixes.
        let is_classic = |action: &Action| action.message().is_some_and(|message| message.region().is_none());
        let rank = &part.ranks[0];
        rank.ops().all(|op| moves_with_rank(&op.action) && !is_classic(&op.action))
            && rank.ensures.iter().flat_map(Ensure::regions).all(is_in_one_block)
            && self.keeps_claim(part)
    }

    /// Whether it copies the whole of one buffer with moving blocks to another, which reads alike in every frame.
    pub fn copies_all_blocks(&self, part: &Schedule, action: &Action) -> bool {
        let has_all_blocks =
            |region: &Region| part.is_whole_buffer(*region) && self.block_length(region.buffer).is_some();
        matches!(action, Action::Copy { from, to } if has_all_blocks(from) && has_all_blocks(to))
    }

    fn keeps_claim(&self, part: &Schedule) -> bool {
        let Some(claim) = &part.claim else { return true };
        let Some((source, target)) = claim.buffers else { return false };
        let in_place = source == target;
        let has_equal_counts = claim.counts.is_empty()
            || !in_place
                && claim.collective != Collective::Alltoall
                && claim.counts.iter().all(|&n| n == claim.counts[0]);
        let moves = |buffer| self.block_length(buffer).is_some();
        has_equal_counts
            && match claim.collective {
                Collective::Allreduce => moves(source) == moves(target),
                Collective::Allgather => moves(target) && (in_place || !moves(source)),
                Collective::ReduceScatter => moves(source) && !moves(target),
                Collective::Alltoall => moves(source) && moves(target),
                // The others single out a root, or the order of the ranks.
                _ => false,
            }
    }
}

impl Schedule {
    /// Whether a region is all of a buffer on the first rank that the schedule holds, in the buffer's own order.
    pub(crate) fn is_whole_buffer(&self, region: Region) -> bool {
        region == region.buffer.region(0..self.ranks[0].length(region.buffer))
    }

    /// Whether it holds every rank, or ranks that stand for the rest.
    pub(crate) fn covers_all_ranks(&self) -> bool {
        self.is_whole() || self.symmetry.is_some()
    }

    /// How many ranks each of those that it holds stands for.
    pub(crate) fn multiplicity(&self) -> u64 {
        if self.symmetry.is_some() { u64::from(self.size) / self.ranks.len() as u64 } else { 1 }
    }

    /// A buffer's length on any rank of a schedule that covers them all.
    pub(crate) fn length_on(&self, rank: u32, buffer: BufferId) -> u64 {
        self.ranks[rank as usize % self.ranks.len()].length(buffer)
    }

    /// The message between two ranks as its sender's representative has it.
    pub(crate) fn represent_pair(&self, from: u32, to: u32) -> (u32, u32) {
        let Some(symmetry) = &self.symmetry else { return (from, to) };
        let representative = from % self.ranks.len() as u32;
        (representative, symmetry.apply(symmetry.inverse(from - representative), to))
    }

    /// Rank 0's part repeated for the first `count` ranks, which must divide the rank count. Each names its own peers,
    /// but keeps its regions in its own frame, so the result serves only for timing.
    pub(crate) fn with_representatives(&self, symmetry: &Symmetry, count: u32) -> Self {
        let part_of = |id: u32| {
            let mut rank = self.ranks[0].clone();
            rank.id = id;
            for message in rank.graph.node_weights_mut().filter_map(|op| op.action.message_mut()) {
                message.peer = symmetry.apply(id, message.peer);
            }
            rank
        };
        Self { ranks: (0..count).map(part_of).collect(), ..self.clone() }
    }
}
