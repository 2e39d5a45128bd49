//! The default timing model: a discrete-event simulation of a whole schedule on a [`Machine`].
//!
//! Messages have LogGP costs, and follow MPI's eager or rendezvous protocol according to their size. An operation
//! starts when its dependencies are met and its processor is free, and messages queue at the ports that they share. The
//! passes and the choice of collectives compare schedules by the finishing time that this predicts.
//!
//! If the machine has a topology, the bytes of each message also cross its links, which [`Traffic`] shares out.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use goalc_base::Result;
use hashbrown::HashMap;

use super::traffic::Traffic;
use super::{Link, Machine, Span, Timeline};
use crate::check::{Flow, check_ranks};
use crate::ir::{Action, Hosts, Message, OpId, Order, PerOp, Schedule};

/// A rendezvous message travels in this many packets, so that messages which share a port interleave.
const PARTS: std::ops::RangeInclusive<u64> = 2..=16;
/// Large schedules use fewer packets a message, to stay within this many in all and so bound the simulation's time.
const MAX_PARTS: u64 = 1 << 19;

/// Predicts when each operation of a whole schedule runs. A schedule that cannot finish is an error.
pub fn simulate(schedule: &Schedule, machine: &Machine) -> Result<Timeline> {
    if !schedule.covers_all_ranks() {
        return Err(goalc_base::Error::usage("only a whole schedule can be simulated, and this is one rank's part"));
    }
    machine.ensure_ranks(schedule.num_ranks())?;
    check_ranks(schedule)?;
    let timeline = simulate_matched(schedule, &Flow::new(schedule)?, machine);
    ensure_time_fits(timeline.finish() as f64).map(|()| timeline)
}

/// Refuses a time that does not fit in 64 bits.
pub(super) fn ensure_time_fits(nanoseconds: f64) -> Result<()> {
    match nanoseconds < u64::MAX as f64 {
        true => Ok(()),
        false => Err(goalc_base::Error::rejected("the times add up past the limit of 2^64 nanoseconds")),
    }
}

/// Like [`simulate`], for a schedule whose messages have already been matched, and whose ranks the machine has.
pub fn simulate_matched(schedule: &Schedule, flow: &Flow, machine: &Machine) -> Timeline {
    let hosts = machine.placement(schedule.num_ranks());
    // Ranks that share a host share its ports, so each of them needs a representative.
    if let Some(symmetry) = schedule.symmetry.as_ref().filter(|_| schedule.ranks.len() < hosts.period()) {
        let host = schedule.with_representatives(symmetry, hosts.period() as u32);
        return simulate_matched(&host, &Flow::new(&host).expect("its representative finishes"), machine);
    }
    let operations = schedule.num_operations() * schedule.multiplicity();
    let parts = (MAX_PARTS / operations.max(1)).clamp(*PARTS.start(), *PARTS.end()) as u8;
    let mut simulation = Simulation {
        schedule,
        flow,
        machine,
        hosts,
        // Links are shared continuously, so messages need no parts to interleave on them.
        parts: if machine.topology.is_some() { 1 } else { parts },
        now: 0.0,
        tickets: 0,
        events: BinaryHeap::new(),
        unmet: PerOp::from_fn(schedule, |_| 0),
        match_states: PerOp::from_fn(schedule, |_| MatchState::Neither),
        spans: PerOp::from_fn(schedule, |_| Span::default()),
        processors: HashMap::new(),
        ports: HashMap::new(),
        traffic: machine.topology.as_ref().map(Traffic::new),
    };
    simulation.run();
    Timeline::new(schedule, &flow.matching, simulation.spans)
}

/// What travels between the two ends of a message: an eager message whole, or the handshake and the parts of a
/// rendezvous.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Packet {
    Whole,
    RequestToSend,
    ClearToSend,
    Part(u8),
}

/// An event of the simulation. A packet's message is named by its send.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Ready(OpId),
    /// A processor is free for its next operation.
    Free(u32, u8),
    Finish(OpId),
    Depart(OpId, Packet),
    /// The packet's first byte reaches the far port. Its last cannot be through before the time given.
    Reach(OpId, Packet, u64),
    Arrive(OpId, Packet),
}

/// A message on the links of a topology.
struct Routed {
    send: OpId,
    packet: Packet,
    /// When it is through the sender's port, and the receiver's.
    through: [f64; 2],
}

/// Which of a receive and its message's first packet has come so far.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MatchState {
    Neither,
    Receive,
    Packet(Packet),
}

#[derive(Default)]
struct Processor {
    is_busy: bool,
    /// Nanoseconds of copying for parts of messages, which is done before the next operation.
    pending_copy_time: f64,
    /// Ready operations: messages before local work, and then in program order.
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
    /// Pending events by time and then by ticket, the order of insertion. Times are not negative, so their bits sort as
    /// they do.
    events: BinaryHeap<Reverse<(u64, u64, Event)>>,
    unmet: PerOp<u32>,
    match_states: PerOp<MatchState>,
    spans: PerOp<Span>,
    processors: HashMap<(u32, u8), Processor>,
    /// When each port has passed all that it was given.
    ports: HashMap<Port, f64>,
    traffic: Option<Traffic<'a, Routed>>,
}

impl<'a> Simulation<'a> {
    fn run(&mut self) {
        for rank in &self.schedule.ranks {
            rank.edges().for_each(|(_, index, _)| self.unmet[OpId { rank: rank.id, index }] += 1);
        }
        for id in self.schedule.ops().map(|(id, _)| id).filter(|&id| self.unmet[id] == 0).collect::<Vec<_>>() {
            self.ready(id);
        }
        loop {
            if self.traffic.is_some() {
                self.advance_traffic();
            }
            let Some(Reverse((time, _, event))) = self.events.pop() else { break };
            self.now = f64::from_bits(time);
            match event {
                Event::Ready(id) => self.ready(id),
                Event::Free(rank, cpu) => self.work(rank, cpu),
                Event::Finish(id) => {
                    self.spans[id].finish = self.now;
                    self.release(id, true);
                }
                Event::Depart(send, packet) => self.depart(send, packet),
                Event::Reach(send, packet, earliest) => self.reach(send, packet, f64::from_bits(earliest)),
                Event::Arrive(send, Packet::ClearToSend) => self.depart(send, Packet::Part(0)),
                Event::Arrive(send, Packet::Part(_)) => self.queue(self.partner(send)),
                Event::Arrive(send, packet) => self.advance_match(self.partner(send), MatchState::Packet(packet)),
            }
        }
    }

    /// Lets the messages on the links move on, up to the time of the next event.
    fn advance_traffic(&mut self) {
        while let Some(traffic) = &mut self.traffic
            && let Some(time) = traffic.next_time()
            && self.events.peek().is_none_or(|&Reverse((next, ..))| time.to_bits() < next)
        {
            self.now = time;
            let Some((Routed { send, packet, through }, latency)) = traffic.advance(time) else { continue };
            let [sent, received] = through.map(|through| through.max(time));
            self.at(sent, Event::Finish(send));
            let arrival = sent.max(received) + latency + self.route(send).0.latency;
            // The receiver copies the first bytes while the last are on their way.
            self.at(arrival - self.copy_time(send), Event::Arrive(send, packet));
        }
    }

    fn at(&mut self, time: f64, event: Event) {
        self.tickets += 1;
        self.events.push(Reverse((time.max(self.now).to_bits(), self.tickets, event)));
    }

    fn partner(&self, id: OpId) -> OpId {
        self.flow.matching.partner(id)
    }

    fn message(&self, id: OpId) -> &'a Message {
        self.schedule.op(id).action.message().expect("only messages travel")
    }

    fn route(&self, send: OpId) -> (&'a Link, u64) {
        (
            self.machine.link(&self.hosts, send.rank, self.message(send).peer),
            self.schedule.message_bytes(self.message(send)),
        )
    }

    fn is_eager(&self, send: OpId) -> bool {
        let (link, bytes) = self.route(send);
        bytes <= link.eager_limit || self.message(send).region().is_none() && self.flow.buffering.is_some()
    }

    /// Processor time for the bytes of one packet, at either end.
    fn copy_time(&self, send: OpId) -> f64 {
        let (link, bytes) = self.route(send);
        link.overhead_per_byte * bytes as f64 / if self.is_eager(send) { 1.0 } else { self.parts.into() }
    }

    fn release(&mut self, id: OpId, has_finished: bool) {
        let successors = self.schedule.ranks[id.rank as usize].successors(id.index);
        for (index, _) in successors.filter(|&(_, order)| (order != Order::IRequires) == has_finished) {
            let later = OpId { index, ..id };
            self.unmet[later] -= 1;
            if self.unmet[later] == 0 {
                self.at(self.now, Event::Ready(later));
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
            self.advance_match(id, MatchState::Receive);
        } else {
            self.queue(id);
        }
    }

    /// Records that a receive was posted or that its first packet came, and goes on once both have.
    fn advance_match(&mut self, receive: OpId, arrived: MatchState) {
        match [std::mem::replace(&mut self.match_states[receive], arrived), arrived] {
            [MatchState::Neither, _] => {}
            both if both.contains(&MatchState::Packet(Packet::RequestToSend)) => {
                self.depart(self.partner(receive), Packet::ClearToSend)
            }
            _ => self.queue(receive),
        }
    }

    fn queue(&mut self, id: OpId) {
        let is_local = self.schedule.op(id).action.message().is_none();
        self.wake(id).queue.push(Reverse((is_local, id.index)));
    }

    /// The processor of an operation. If it was idle, it is scheduled to look at its queue now.
    fn wake(&mut self, id: OpId) -> &mut Processor {
        let cpu = self.schedule.op(id).action.units().0;
        if !std::mem::replace(&mut self.processors.entry((id.rank, cpu)).or_default().is_busy, true) {
            self.at(self.now, Event::Free(id.rank, cpu));
        }
        self.processors.entry((id.rank, cpu)).or_default()
    }

    fn work(&mut self, rank: u32, cpu: u8) {
        let processor = self.processors.entry((rank, cpu)).or_default();
        if processor.pending_copy_time > 0.0 {
            let free = self.now + std::mem::take(&mut processor.pending_copy_time) * self.machine.slowdown(rank);
            return self.at(free, Event::Free(rank, cpu));
        }
        let Some(Reverse((_, index))) = processor.queue.pop() else { return processor.is_busy = false };
        let (id, now) = (OpId { rank, index }, self.now);
        let region = self.schedule.op(id).action.message().and_then(Message::region);
        let packing = region.map_or(0.0, |region| self.machine.packing(self.schedule, region));
        let (duration, finishes) = match &self.schedule.op(id).action {
            Action::Recv(_) => (self.route(self.partner(id)).0.overhead + self.copy_time(self.partner(id)), true),
            Action::Send(_) => {
                let (link, is_eager) = (self.route(id).0, self.is_eager(id));
                self.start(id);
                self.at(
                    now + (packing + link.overhead) * self.machine.slowdown(rank),
                    Event::Depart(id, if is_eager { Packet::Whole } else { Packet::RequestToSend }),
                );
                // On a topology, even an eager send lasts until its last byte has left.
                (link.overhead + if is_eager { self.copy_time(id) } else { 0.0 }, is_eager && self.traffic.is_none())
            }
            action => {
                self.start(id);
                (self.machine.work(self.schedule, action), true)
            }
        };
        let duration = (duration + packing) * self.machine.slowdown(rank);
        if finishes {
            self.at(now + duration, Event::Finish(id));
        }
        // The processor is free just after the finish, so that it chooses among the operations that this made ready
        // too.
        self.at((now + duration).next_up(), Event::Free(rank, cpu));
    }

    /// Passes a packet through one of its two ports. Returns when it is through, and how long it took there.
    fn pass(&mut self, send: OpId, packet: Packet, is_outward: bool) -> (f64, f64) {
        let (link, bytes) = self.route(send);
        let end = if is_outward == (packet == Packet::ClearToSend) { self.partner(send) } else { send };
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
            Packet::RequestToSend | Packet::ClearToSend => link.gap,
        };
        let cost = cost * self.machine.slowdown(end.rank);
        let free = self.ports.entry(port).or_insert(f64::NEG_INFINITY);
        *free = free.max(self.now - link.gap_per_byte * link.burst as f64) + cost;
        (free.max(self.now), cost)
    }

    /// Sends a packet over the topology. It passes the ports and the links together, so the slowest of them counts.
    fn depart_on_links(&mut self, send: OpId, packet: Packet) {
        let through = [true, false].map(|is_outward| self.pass(send, packet, is_outward).0);
        let (link, bytes) = self.route(send);
        let (sender, receiver) = (send.rank, self.partner(send).rank);
        if let Packet::Part(_) = packet {
            self.wake(send).pending_copy_time += self.copy_time(send);
        }
        let Some(traffic) = &mut self.traffic else { return };
        let latency = match packet {
            Packet::RequestToSend => traffic.latency(sender, receiver),
            Packet::ClearToSend => traffic.latency(receiver, sender),
            _ => return traffic.send(self.now, sender, receiver, Routed { send, packet, through }, bytes as f64),
        };
        self.at(through[0].max(through[1]) + latency + link.latency, Event::Arrive(send, packet));
    }

    fn depart(&mut self, send: OpId, packet: Packet) {
        if self.traffic.is_some() {
            return self.depart_on_links(send, packet);
        }
        let ((through, cost), latency) = (self.pass(send, packet, true), self.route(send).0.latency);
        self.at((through - cost).max(self.now) + latency, Event::Reach(send, packet, (through + latency).to_bits()));
        if let Packet::Part(_) = packet {
            self.wake(send).pending_copy_time += self.copy_time(send);
        }
        match packet {
            Packet::Part(part) if part + 1 < self.parts => {
                self.at(through, Event::Depart(send, Packet::Part(part + 1)))
            }
            Packet::Part(_) => self.at(through, Event::Finish(send)),
            _ => {}
        }
    }

    fn reach(&mut self, send: OpId, packet: Packet, earliest: f64) {
        let through = self.pass(send, packet, false).0.max(earliest);
        match packet {
            Packet::Part(part) if part + 1 < self.parts => {
                self.wake(self.partner(send)).pending_copy_time += self.copy_time(send)
            }
            Packet::RequestToSend | Packet::ClearToSend => self.at(through, Event::Arrive(send, packet)),
            // The receiver copies the first bytes while the last are on their way.
            _ => self.at(through - self.copy_time(send), Event::Arrive(send, packet)),
        }
    }
}
