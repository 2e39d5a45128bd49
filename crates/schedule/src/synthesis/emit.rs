//! Turns a forest and the order of its transfers into a schedule, with the buffers that the library's would have.

use std::collections::VecDeque;
use std::ops::Range;

use goalc_base::Result;
use hashbrown::HashMap;

use super::forest::{Forest, Piece, part};
use super::pairs::Direction;
use super::request::Request;
use super::timetable::{self, Transfer};
use crate::ir::{Action, BufferId, Claim, Collective, Message, Op, Order, Origin, Payload, Reduce, Region, Role};
use crate::ir::{Schedule, Slot};

/// The schedule in which each piece travels in that many segments. If `is_paced`, a rank that sends to several others
/// over one link does not let any of them get ahead of the plan, at the cost of the others.
pub(super) fn emit(forest: &Forest, request: &Request, segments: u32, is_paced: bool) -> Result<Schedule> {
    let ranks = forest.pairs.num_ranks() as u32;
    let (schedule, source, target) = declare(request, ranks);
    let mut emitter = Emitter {
        forest,
        request,
        segments,
        shares_links: forest.shares_links(),
        schedule,
        source,
        target,
        held: HashMap::new(),
        last_sends: vec![None; forest.pairs.all.len()],
        sends_by_link: vec![VecDeque::new(); if is_paced { forest.pairs.topology.edges().len() } else { 0 }],
    };
    let segment_bytes = request.bytes() as f64 / f64::from(forest.parts) / f64::from(segments);
    for transfer in timetable::plan(forest, segments, segment_bytes) {
        emitter.add_transfer(&transfer);
    }
    (0..ranks).for_each(|rank| emitter.copy_own_block(rank));
    let mut schedule = emitter.schedule;
    schedule.link()?;
    Ok(schedule)
}

const NO_ORIGIN: Origin = Origin { offset: 0, scope: Origin::NO_SCOPE };

/// A schedule with the collective's buffers and claim, and its source and target.
fn declare(request: &Request, ranks: u32) -> (Schedule, BufferId, BufferId) {
    let Request { collective, count, element, root, .. } = *request;
    let mut schedule = Schedule::idle(ranks, 0..ranks);
    let mut add = |name: &str, role| schedule.add_buffer(name.to_owned(), role, element);
    let (source, target) = if collective == Collective::Bcast {
        let data = add("data", Role::InOut);
        (data, data)
    } else {
        (add("src", Role::In), add("dst", Role::Out))
    };
    let all_blocks = count * u64::from(ranks);
    for rank in &mut schedule.ranks {
        let (source_length, target_length) = match collective {
            Collective::Allgather => (count, all_blocks),
            Collective::ReduceScatter => (all_blocks, count),
            Collective::Alltoall => (all_blocks, all_blocks),
            Collective::Reduce if rank.id as usize != root => (count, 0),
            _ => (count, count),
        };
        rank.set_length(source, source_length);
        rank.set_length(target, target_length);
    }
    schedule.claim = Some(Claim {
        collective,
        buffers: Some((source, target)),
        op: request.takes(Slot::Op).then(|| request.op.clone()),
        root: if request.takes(Slot::Root) { root as u32 } else { 0 },
        counts: Vec::new(),
        received: Vec::new(),
        origin: NO_ORIGIN,
    });
    (schedule, source, target)
}

/// A send that has been added: its number on its rank, and its planned times.
#[derive(Clone, Copy)]
struct Sent {
    index: u32,
    pair: u32,
    /// When it and all earlier sends of its pair are ready.
    ready: f64,
    finish: f64,
}

struct Emitter<'a> {
    forest: &'a Forest,
    request: &'a Request,
    segments: u32,
    shares_links: bool,
    schedule: Schedule,
    source: BufferId,
    target: BufferId,
    /// Where a rank holds a partial result, or a block that it forwards, by rank, piece and segment.
    held: HashMap<(u32, u32, u32), Region>,
    /// For each pair.
    last_sends: Vec<Option<Sent>>,
    /// For each edge of the topology, the sends that start on it and that no later one has waited for.
    sends_by_link: Vec<VecDeque<Sent>>,
}

impl Emitter<'_> {
    fn push(&mut self, rank: u32, action: Action) -> u32 {
        let rank = &mut self.schedule.ranks[rank as usize];
        rank.push(Op { action, origin: Origin { offset: rank.len(), ..NO_ORIGIN } })
    }

    fn in_block(&self, buffer: BufferId, block: u32, elements: &Range<u64>) -> Region {
        let start = u64::from(block) * self.request.count;
        buffer.region(start + elements.start..start + elements.end)
    }

    /// Where some elements of a piece start out.
    fn input(&self, piece: &Piece, elements: &Range<u64>) -> Region {
        let block = if self.request.collective == Collective::ReduceScatter { Some(piece.root) } else { piece.target };
        self.in_block(self.source, block.unwrap_or(0), elements)
    }

    /// Where they end up.
    fn output(&self, piece: &Piece, elements: &Range<u64>) -> Region {
        let has_blocks = matches!(self.request.collective, Collective::Allgather | Collective::Alltoall);
        self.in_block(self.target, if has_blocks { piece.root } else { 0 }, elements)
    }

    fn add_transfer(&mut self, transfer: &Transfer) {
        let piece = &self.forest.pieces[transfer.piece as usize];
        let of_piece = part(0..self.request.count, piece.part, self.forest.parts);
        let elements = part(of_piece, transfer.segment, self.segments);
        if elements.is_empty() {
            return;
        }
        let (input, output) = (self.input(piece, &elements), self.output(piece, &elements));
        let pair = self.forest.pairs.get(transfer.pair);
        let key = |rank| (rank, transfer.piece, transfer.segment);
        let is_reduced = transfer.direction == Direction::Inward;
        let sent = if is_reduced || piece.target.is_some() {
            self.held.remove(&key(pair.from)).unwrap_or(input)
        } else if pair.from == piece.root && piece.inward.is_empty() {
            input
        } else {
            output
        };
        let is_final = !is_reduced && piece.target.is_none_or(|target| target == pair.to);
        let received = match is_final {
            true => output,
            false => self.schedule.allocate(pair.to, "incoming", self.request.element, output.len()),
        };
        // Both ends list a pair's messages in the same order, so they need no tags.
        let send = self.push(pair.from, Action::Send(Message::new(Payload::Data(sent), pair.to, 0)));
        self.push(pair.to, Action::Recv(Message::new(Payload::Data(received), pair.from, 0)));
        self.order_send(send, transfer);
        if is_reduced {
            let into = if pair.to == piece.root { output } else { received };
            let left = self.held.insert(key(pair.to), into).unwrap_or(input);
            let op = self.request.op.clone();
            self.push(pair.to, Action::Reduce(Box::new(Reduce { op, left, right: received, into })));
        } else if !is_final {
            self.held.insert(key(pair.to), received);
        }
    }

    /// States the dependencies that hold a send to its place in the plan.
    fn order_send(&mut self, index: u32, transfer: &Transfer) {
        let pair = self.forest.pairs.get(transfer.pair);
        let rank = &mut self.schedule.ranks[pair.from as usize];
        let mut sent = Sent { index, pair: transfer.pair, ready: transfer.ready, finish: transfer.finish };
        // A send that is ready after the one before it keeps its place anyway. Where links are shared, the plan's times
        // are too rough to rely on that.
        if let Some(last) =
            self.last_sends[transfer.pair as usize].filter(|last| self.shares_links || last.ready >= sent.ready)
        {
            rank.order(last.index, index, Order::IRequires);
            sent.ready = last.ready;
        }
        self.last_sends[transfer.pair as usize] = Some(sent);

        let Some(on_link) = self.sends_by_link.get_mut(pair.route.shares[0].0 as usize) else { return };
        let due = on_link.partition_point(|earlier| earlier.finish <= transfer.start);
        if let Some(earlier) = on_link.range(..due).rfind(|earlier| earlier.pair != sent.pair) {
            rank.order(earlier.index, index, Order::Requires);
        }
        on_link.insert(on_link.partition_point(|earlier| earlier.finish <= sent.finish), sent);
    }

    fn copy_own_block(&mut self, rank: u32) {
        let all = 0..self.request.count;
        let source_block = match self.request.collective {
            Collective::Allgather => 0,
            Collective::Alltoall => rank,
            _ => return,
        };
        let (from, to) = (self.in_block(self.source, source_block, &all), self.in_block(self.target, rank, &all));
        self.push(rank, Action::Copy { from, to });
    }
}
