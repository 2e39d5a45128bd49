//! The default model: dependencies carry time, processors and ports are shared, and local work costs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use goalc_base::Result;
use hashbrown::HashMap;

use super::{Link, Machine, Span, Timeline};
use crate::check::{Flow, check_ranks};
use crate::ir::{Action, Hosts, Message, OpId, Order, PerOp, Schedule};

/// A message that waited for its handshake travels in parts, so that it shares ports with others: this many, or fewer
/// where the schedule is so large that they would be more than `MAX_PARTS` in all.
const PARTS: std::ops::RangeInclusive<u64> = 2..=16;
const MAX_PARTS: u64 = 1 << 19;

/// Predicts when each operation of a whole schedule runs. A schedule that cannot finish is an error.
pub fn simulate(schedule: &Schedule, machine: &Machine) -> Result<Timeline> {
    if !schedule.is_whole() {
        return Err(goalc_base::Error::usage("only a whole schedule can be simulated, and this is one rank's part"));
    }
    check_ranks(schedule)?;
    let timeline = simulate_matched(schedule, &Flow::new(schedule)?, machine);
    ensure_countable(timeline.finish() as f64).map(|()| timeline)
}

pub(super) fn ensure_countable(nanoseconds: f64) -> Result<()> {
    match nanoseconds < u64::MAX as f64 {
        true => Ok(()),
        false => Err(goalc_base::Error::rejected("the times add up past the limit of 2^64 nanoseconds")),
    }
}

pub fn simulate_matched(schedule: &Schedule, flow: &Flow, machine: &Machine) -> Timeline {
    let mut simulation = Simulation {
        schedule,
        flow,
        machine,
        hosts: machine.placement(schedule.num_ranks()),
        parts: (MAX_PARTS / schedule.num_operations().max(1)).clamp(*PARTS.start(), *PARTS.end()) as u8,
        now: 0.0,
        tickets: 0,
        agenda: BinaryHeap::new(),
        unmet: PerOp::from_fn(schedule, |_| 0),
        meetings: PerOp::from_fn(schedule, |_| Meeting::Nobody),
        spans: PerOp::from_fn(schedule, |_| Span::default()),
        processors: HashMap::new(),
        ports: HashMap::new(),
    };
    simulation.run();
    Timeline::new(schedule, &flow.matching, simulation.spans)
}

/// What travels between the two ends of a message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Packet {
    Whole,
    Request,
    Consent,
    Part(u8),
}

/// Packets name their message by its send.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Ready(OpId),
    /// A processor is free for its next operation.
    Free(u32, u8),
    Finish(OpId),
    Depart(OpId, Packet),
    /// The packet's first byte reaches the far port. Its last cannot be through before the time given.
    Reach(OpId, Packet, u64),
    Arrive(OpId, Packet),
}

/// Who has come to a receive so far.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Meeting {
    Nobody,
    Receive,
    Packet(Packet),
}

#[derive(Default)]
struct Processor {
    is_busy: bool,
    /// Time owed for parts of messages, which comes first.
    chores: f64,
    /// Messages before local work, and then in program order.
    queue: BinaryHeap<Reverse<(bool, u32)>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Port {
    Host { host: u32, nic: u8, is_outward: bool },
    Rank { rank: u32, is_outward: bool },
}

struct Simulation<'a> {
    schedule: &'a Schedule,
    flow: &'a Flow,
    machine: &'a Machine,
    hosts: Hosts,
    parts: u8,
    now: f64,
    tickets: u64,
    /// Times are not negative, so their bits sort as they do.
    agenda: BinaryHeap<Reverse<(u64, u64, Happening)>>,
    unmet: PerOp<u32>,
    meetings: PerOp<Meeting>,
    spans: PerOp<Span>,
    processors: HashMap<(u32, u8), Processor>,
    /// When each port has passed all that it was given.
    ports: HashMap<Port, f64>,
}

impl<'a> Simulation<'a> {
    fn run(&mut self) {
        for rank in &self.schedule.ranks {
            rank.edges().for_each(|(_, index, _)| self.unmet[OpId { rank: rank.id, index }] += 1);
        }
        for id in self.schedule.ops().map(|(id, _)| id).filter(|&id| self.unmet[id] == 0).collect::<Vec<_>>() {
            self.ready(id);
        }
        while let Some(Reverse((time, _, happening))) = self.agenda.pop() {
            self.now = f64::from_bits(time);
            match happening {
                Happening::Ready(id) => self.ready(id),
                Happening::Free(rank, cpu) => self.work(rank, cpu),
                Happening::Finish(id) => {
                    self.spans[id].finish = self.now;
                    self.release(id, true);
                }
                Happening::Depart(send, packet) => self.depart(send, packet),
                Happening::Reach(send, packet, earliest) => self.reach(send, packet, f64::from_bits(earliest)),
                Happening::Arrive(send, Packet::Consent) => self.depart(send, Packet::Part(0)),
                Happening::Arrive(send, Packet::Part(_)) => self.queue(self.partner(send)),
                Happening::Arrive(send, packet) => self.meet(self.partner(send), Meeting::Packet(packet)),
            }
        }
    }

    fn at(&mut self, time: f64, happening: Happening) {
        self.tickets += 1;
        self.agenda.push(Reverse((time.max(self.now).to_bits(), self.tickets, happening)));
    }

    fn partner(&self, id: OpId) -> OpId {
        self.flow.matching.partner(id)
    }

    fn message(&self, id: OpId) -> &'a Message {
        self.schedule.op(id).action.message().expect("only messages travel")
    }

    fn route(&self, send: OpId) -> (&'a Link, u64) {
        (
            self.machine.link(&self.hosts, send.rank, self.partner(send).rank),
            self.schedule.message_bytes(self.message(send)),
        )
    }

    fn is_eager(&self, send: OpId) -> bool {
        let (link, bytes) = self.route(send);
        bytes <= link.eager_limit || self.message(send).region().is_none() && self.flow.buffering.is_some()
    }

    /// Processor time for the bytes of one packet, at either end.
    fn copying(&self, send: OpId) -> f64 {
        let (link, bytes) = self.route(send);
        link.overhead_per_byte * bytes as f64 / if self.is_eager(send) { 1.0 } else { self.parts.into() }
    }

    fn release(&mut self, id: OpId, has_finished: bool) {
        let successors = self.schedule.ranks[id.rank as usize].successors(id.index);
        for (index, _) in successors.filter(|&(_, order)| (order != Order::IRequires) == has_finished) {
            let later = OpId { index, ..id };
            self.unmet[later] -= 1;
            if self.unmet[later] == 0 {
                self.at(self.now, Happening::Ready(later));
            }
        }
    }

    fn start(&mut self, id: OpId) {
        self.spans[id].start = self.now;
        self.release(id, false);
    }

    fn ready(&mut self, id: OpId) {
        if let Action::Recv(_) = self.schedule.op(id).action {
            self.start(id);
            self.meet(id, Meeting::Receive);
        } else {
            self.queue(id);
        }
    }

    fn meet(&mut self, receive: OpId, comer: Meeting) {
        match [std::mem::replace(&mut self.meetings[receive], comer), comer] {
            [Meeting::Nobody, _] => {}
            both if both.contains(&Meeting::Packet(Packet::Request)) => {
                self.depart(self.partner(receive), Packet::Consent)
            }
            _ => self.queue(receive),
        }
    }

    fn queue(&mut self, id: OpId) {
        let is_local = self.schedule.op(id).action.message().is_none();
        self.wake(id).queue.push(Reverse((is_local, id.index)));
    }

    /// The processor of an operation, which will look at what it is given.
    fn wake(&mut self, id: OpId) -> &mut Processor {
        let cpu = self.schedule.op(id).action.units().0;
        if !std::mem::replace(&mut self.processors.entry((id.rank, cpu)).or_default().is_busy, true) {
            self.at(self.now, Happening::Free(id.rank, cpu));
        }
        self.processors.entry((id.rank, cpu)).or_default()
    }

    fn work(&mut self, rank: u32, cpu: u8) {
        let processor = self.processors.entry((rank, cpu)).or_default();
        if processor.chores > 0.0 {
            let free = self.now + std::mem::take(&mut processor.chores);
            return self.at(free, Happening::Free(rank, cpu));
        }
        let Some(Reverse((_, index))) = processor.queue.pop() else { return processor.is_busy = false };
        let (id, now) = (OpId { rank, index }, self.now);
        let (duration, finishes) = match &self.schedule.op(id).action {
            Action::Recv(_) => (self.route(self.partner(id)).0.overhead + self.copying(self.partner(id)), true),
            Action::Send(_) => {
                let (link, is_eager) = (self.route(id).0, self.is_eager(id));
                self.start(id);
                self.at(
                    now + link.overhead,
                    Happening::Depart(id, if is_eager { Packet::Whole } else { Packet::Request }),
                );
                (link.overhead + if is_eager { self.copying(id) } else { 0.0 }, is_eager)
            }
            action => {
                self.start(id);
                (self.machine.work(self.schedule, action), true)
            }
        };
        if finishes {
            self.at(now + duration, Happening::Finish(id));
        }
        // What the finish makes ready must be in the queue before the processor chooses, and that takes one more turn.
        self.at((now + duration).next_up(), Happening::Free(rank, cpu));
    }

    /// Passes a packet through one of its two ports, and says when it is through and how long it took there.
    fn pass(&mut self, send: OpId, packet: Packet, is_outward: bool) -> (f64, f64) {
        let (link, bytes) = self.route(send);
        let end = if is_outward == (packet == Packet::Consent) { self.partner(send) } else { send };
        let port_of = |end: OpId, is_outward| match std::ptr::eq(link, &self.machine.local) {
            true => Port::Rank { rank: end.rank, is_outward },
            false => {
                Port::Host { host: self.hosts.host(end.rank as usize) as u32, nic: self.message(end).nic, is_outward }
            }
        };
        let port = port_of(end, is_outward);
        let cost = match packet {
            Packet::Whole => link.gap + link.gap_per_byte * bytes as f64,
            Packet::Part(_) => {
                let is_duplex =
                    self.ports.get(&port_of(self.partner(send), true)).is_some_and(|&free| free >= self.now);
                let factor = link.rendezvous_factor * if is_duplex { link.duplex_factor } else { 1.0 };
                (link.gap + factor * link.gap_per_byte * bytes as f64) / f64::from(self.parts)
            }
            Packet::Request | Packet::Consent => link.gap,
        };
        let free = self.ports.entry(port).or_insert(f64::NEG_INFINITY);
        *free = free.max(self.now - link.gap_per_byte * link.burst as f64) + cost;
        (free.max(self.now), cost)
    }

    fn depart(&mut self, send: OpId, packet: Packet) {
        let ((through, cost), latency) = (self.pass(send, packet, true), self.route(send).0.latency);
        self.at(
            (through - cost).max(self.now) + latency,
            Happening::Reach(send, packet, (through + latency).to_bits()),
        );
        if let Packet::Part(_) = packet {
            self.wake(send).chores += self.copying(send);
        }
        match packet {
            Packet::Part(part) if part + 1 < self.parts => {
                self.at(through, Happening::Depart(send, Packet::Part(part + 1)))
            }
            Packet::Part(_) => self.at(through, Happening::Finish(send)),
            _ => {}
        }
    }

    fn reach(&mut self, send: OpId, packet: Packet, earliest: f64) {
        let through = self.pass(send, packet, false).0.max(earliest);
        match packet {
            Packet::Part(part) if part + 1 < self.parts => self.wake(self.partner(send)).chores += self.copying(send),
            Packet::Request | Packet::Consent => self.at(through, Happening::Arrive(send, packet)),
            // The receiver copies the first bytes while the last are on their way.
            _ => self.at(through - self.copying(send), Happening::Arrive(send, packet)),
        }
    }
}
