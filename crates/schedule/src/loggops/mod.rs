//! LogGOPSim's event loop, oddities included. It defines how messages without data match.
//!
//! Ties decide the result, so events are ordered exactly as there: by time, then by a ticket that an event keeps
//! when it is postponed. All arithmetic wraps. Dependencies carry no time: an operation waits only for its own clocks.

mod mailbox;
mod queue;

use std::collections::VecDeque;
use std::hint::black_box;
use std::mem;

use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::ir::{Action, Message, OpId, Order, Schedule};
use mailbox::{Envelope, Mailbox};
use queue::{Event, Queue, Resource, Step};

/// The parameters of the LogGOPS model, in nanoseconds and bytes. The defaults are LogGOPSim's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LogGops {
    /// L: time on the wire.
    pub latency: u64,
    /// o: processor time for each message.
    pub overhead: u64,
    /// g: time between messages at a network port.
    pub gap: u64,
    /// G: time for each byte at a network port.
    pub gap_per_byte: u64,
    /// O: processor time for each byte.
    pub overhead_per_byte: u64,
    /// S: the size of the largest send that does not wait for its receive.
    pub eager_limit: u64,
}

impl Default for LogGops {
    fn default() -> Self {
        Self { latency: 2500, overhead: 1500, gap: 1000, gap_per_byte: 6, overhead_per_byte: 0, eager_limit: 65535 }
    }
}

/// The (send, receive) matches of the messages without data, under the default parameters with every send eager.
pub(crate) fn classic_pairs(schedule: &Schedule) -> Vec<(OpId, OpId)> {
    let mut pairs = Vec::new();
    LogGops { eager_limit: u64::MAX, ..LogGops::default() }.run_events(schedule, &mut |observation| {
        if let Observation::Matched { send, recv } = observation
            && schedule.op(send).action.is_effect()
        {
            pairs.push((send, recv));
        }
    });
    pairs
}

/// What an observer is told.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Observation {
    /// An operation started, and held its processor until `finish`.
    Ran {
        op: OpId,
        start: u64,
        finish: u64,
    },
    /// The message of `send` held a processor at its destination until `finish`.
    Arrived {
        send: OpId,
        finish: u64,
    },
    Matched {
        send: OpId,
        recv: OpId,
    },
}

/// How far an operation got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Blocked,
    /// A posted receive, or a message under way.
    Started,
    /// A message that came before its receive.
    Unexpected,
    /// A large send that met a small, late receive, which does not acknowledge it.
    Unacknowledged,
    Done,
}

pub(crate) struct FinalState {
    /// Each rank's latest processor clock.
    pub per_rank: Vec<u64>,
    /// In the order of [`Schedule::ops`].
    pub stages: Vec<Stage>,
}

impl LogGops {
    /// Runs a whole schedule until no event is left. Copies and reductions take no time.
    pub(crate) fn run_events(self, schedule: &Schedule, observe: &mut dyn FnMut(Observation)) -> FinalState {
        let mut simulator = Simulator::new(self, schedule, observe);
        simulator.start_roots();
        while let Some(event) = simulator.queue.pop() {
            simulator.handle(event);
            simulator.prefetch();
        }
        let finish = |host: &Host| host.clocks.iter().map(|clocks| clocks.cpu).max().unwrap_or(0);
        FinalState { per_rank: simulator.hosts.iter().map(finish).collect(), stages: simulator.stages }
    }
}

/// When the processor, and the two sides of the network port, with one number are next free.
#[derive(Clone, Copy, Default)]
struct Clocks {
    cpu: u64,
    tx: u64,
    rx: u64,
}

#[derive(Default)]
struct Host {
    /// The number of its first operation among all.
    first: usize,
    clocks: SmallVec<[Clocks; 1]>,
    posted: Mailbox,
    unexpected: Mailbox,
}

struct Simulator<'a> {
    model: LogGops,
    schedule: &'a Schedule,
    observe: &'a mut dyn FnMut(Observation),
    hosts: Vec<Host>,
    /// Dependencies not yet met. A send that completes twice takes one below zero.
    unmet: Vec<i32>,
    stages: Vec<Stage>,
    /// Both ends of the messages with data, which match in program order.
    partners: HashMap<OpId, OpId>,
    has_wildcards: bool,
    ready: Vec<OpId>,
    queue: Queue,
    tickets: u64,
}

fn data_partners(schedule: &Schedule) -> HashMap<OpId, OpId> {
    let with_data = |sends: bool| {
        let ops = schedule.ops().filter(move |(_, op)| op.action.is_send() == sends);
        ops.filter_map(|(id, op)| Some((id, op.action.message().filter(|message| message.region().is_some())?)))
    };
    let mut channels = HashMap::<_, VecDeque<OpId>>::new();
    with_data(true).for_each(|(id, send)| channels.entry((id.rank, send.peer, send.tag)).or_default().push_back(id));
    let pairs = with_data(false)
        .filter_map(|(id, recv)| Some((channels.get_mut(&(recv.peer, id.rank, recv.tag))?.pop_front()?, id)));
    pairs.flat_map(|(send, recv)| [(send, recv), (recv, send)]).collect()
}

/// Sends are released first, then receives, then the rest.
fn precedence(action: &Action) -> u8 {
    match action {
        Action::Send(_) => 0,
        Action::Recv(_) => 1,
        _ => 2,
    }
}

impl<'a> Simulator<'a> {
    fn new(model: LogGops, schedule: &'a Schedule, observe: &'a mut dyn FnMut(Observation)) -> Self {
        let mut unmet = Vec::with_capacity(schedule.ranks.iter().map(|rank| rank.len() as usize).sum());
        let mut hosts = Vec::with_capacity(schedule.ranks.len());
        let mut has_wildcards = false;
        for rank in &schedule.ranks {
            let first = unmet.len();
            hosts.push(Host { first, ..Host::default() });
            unmet.resize(first + rank.len() as usize, 0);
            rank.edges().for_each(|(_, later, _)| unmet[first + later as usize] += 1);
            has_wildcards |= rank.ops().filter_map(|op| op.action.message()).any(Message::has_wildcard);
        }
        Self {
            model,
            schedule,
            observe,
            hosts,
            stages: vec![Stage::Blocked; unmet.len()],
            partners: if schedule.buffers.is_empty() { HashMap::new() } else { data_partners(schedule) },
            has_wildcards,
            ready: Vec::new(),
            queue: Queue::default(),
            tickets: unmet.len() as u64,
            unmet,
        }
    }

    /// Operations without dependencies have time 0 and the first tickets, so they need not pass through the queue.
    fn start_roots(&mut self) {
        let mut roots = Vec::new();
        for rank in &self.schedule.ranks {
            let first = self.hosts[rank.id as usize].first;
            roots.extend((0..rank.len()).filter(|&index| self.unmet[first + index as usize] == 0));
            roots.sort_by_key(|&index| precedence(&rank.op(index).action));
            for (index, ticket) in roots.drain(..).zip(first as u64..) {
                self.handle(Event {
                    time: 0,
                    ticket,
                    op: OpId { rank: rank.id, index },
                    is_arrival: false,
                    wait_list: None,
                });
            }
        }
    }

    /// Reads what the next events will need. Each lies in another rank's memory, and here the cache misses overlap.
    fn prefetch(&mut self) {
        let (schedule, hosts, events) = (self.schedule, &self.hosts, self.queue.look_ahead());
        let touch = |op: OpId| {
            let number = hosts[op.rank as usize].first + op.index as usize;
            let later = schedule.ranks[op.rank as usize].successors(op.index).next();
            black_box((later, precedence(&schedule.op(op).action), self.unmet[number], self.stages[number]));
        };
        events.iter().for_each(|event| touch(event.op));
        let receive = |event: &Event| {
            let message = schedule.op(event.op).action.message().filter(|_| event.is_arrival)?;
            let index = hosts[message.peer as usize].posted.guess(event.op.rank, message.tag)?;
            Some(OpId { rank: message.peer, index })
        };
        events.iter().filter_map(receive).collect::<SmallVec<[_; 16]>>().into_iter().for_each(touch);
    }

    fn stage(&mut self, op: OpId) -> &mut Stage {
        &mut self.stages[self.hosts[op.rank as usize].first + op.index as usize]
    }

    fn clocks(&mut self, rank: u32, unit: u8) -> &mut Clocks {
        let clocks = &mut self.hosts[rank as usize].clocks;
        if clocks.len() <= unit.into() {
            clocks.resize(usize::from(unit) + 1, Clocks::default());
        }
        &mut clocks[usize::from(unit)]
    }

    fn resource(&self, op: OpId, is_arrival: bool) -> Resource {
        let action = &self.schedule.op(op).action;
        let (cpu, nic) = action.units();
        match action {
            // An arrival is charged to the sender's numbers, on the destination's clocks.
            Action::Send(message) if is_arrival => Resource { rank: message.peer, step: Step::Arrive, cpu, nic },
            Action::Send(_) => Resource { rank: op.rank, step: Step::Send, cpu, nic },
            _ => Resource { rank: op.rank, step: Step::Compute, cpu, nic: 0 },
        }
    }

    fn free_at(&mut self, Resource { rank, step, cpu, nic }: Resource) -> u64 {
        let port = match step {
            Step::Send => self.clocks(rank, nic).tx,
            Step::Arrive => self.clocks(rank, nic).rx,
            Step::Compute => 0,
        };
        port.max(self.clocks(rank, cpu).cpu)
    }

    fn enqueue(&mut self, time: u64, op: OpId, is_arrival: bool) {
        self.queue.push(Event { time, ticket: self.tickets, op, is_arrival, wait_list: None });
        self.tickets += 1;
    }

    fn handle(&mut self, event: Event) {
        let Event { time, op, is_arrival, .. } = event;
        let action = &self.schedule.op(op).action;
        if !matches!(action, Action::Recv(_)) {
            let resource = self.resource(op, is_arrival);
            let free = self.free_at(resource);
            if free > time {
                return self.queue.postpone(event, resource, free);
            }
            self.queue.admit(event, resource);
        }
        match action {
            Action::Send(message) if is_arrival => self.arrive(op, message, time),
            Action::Send(message) => self.send(op, message, time),
            Action::Recv(message) => self.receive(op, message, time),
            local => {
                let finish = time.wrapping_add(local_duration(local));
                self.clocks(op.rank, local.units().0).cpu = finish;
                self.start(op, time, finish);
                self.complete(op);
                *self.stage(op) = Stage::Done;
            }
        }
        self.release();
    }

    /// The processor time and port time of a message, beyond the fixed parts. An empty one counts as -1 bytes.
    fn byte_costs(&self, message: &Message) -> (u64, u64) {
        let bytes = self.schedule.message_bytes(message).wrapping_sub(1);
        (bytes.wrapping_mul(self.model.overhead_per_byte), bytes.wrapping_mul(self.model.gap_per_byte))
    }

    fn is_eager(&self, message: &Message) -> bool {
        self.schedule.message_bytes(message) <= self.model.eager_limit
    }

    fn send(&mut self, op: OpId, message: &Message, time: u64) {
        let (on_cpu, on_port) = self.byte_costs(message);
        let handed_over = time.wrapping_add(self.model.overhead);
        self.start(op, time, handed_over.wrapping_add(on_cpu));
        self.clocks(op.rank, message.cpu).cpu = handed_over.wrapping_add(on_cpu);
        self.clocks(op.rank, message.nic).tx = time.wrapping_add(self.model.gap).wrapping_add(on_port);
        self.enqueue(handed_over.wrapping_add(self.model.latency), op, true);
        if self.is_eager(message) {
            self.complete(op);
        }
    }

    fn receive(&mut self, recv: OpId, message: &Message, time: u64) {
        self.start(recv, time, time);
        let found = if message.region().is_some() {
            self.partners.get(&recv).copied().filter(|&send| *self.stage(send) == Stage::Unexpected)
        } else {
            let envelope = Envelope { source: message.peer, tag: message.tag, index: recv.index };
            let host = &mut self.hosts[recv.rank as usize];
            let found = host.unexpected.take(envelope, self.has_wildcards);
            if found.is_none() {
                host.posted.put(envelope);
            }
            found.map(|unexpected| OpId { rank: unexpected.source, index: unexpected.index })
        };
        if let Some(send) = found {
            self.complete_match(send, recv, message, time);
            if self.is_eager(message) && self.schedule.op(send).action.message().is_some_and(|m| !self.is_eager(m)) {
                *self.stage(send) = Stage::Unacknowledged;
            }
        }
    }

    fn arrive(&mut self, send: OpId, message: &Message, time: u64) {
        let (on_cpu, on_port) = self.byte_costs(message);
        let finish = time.wrapping_add(self.model.overhead).wrapping_add(on_cpu.max(on_port));
        self.clocks(message.peer, message.cpu).cpu = finish;
        self.clocks(message.peer, message.nic).rx = time.wrapping_add(self.model.gap).wrapping_add(on_port);
        (self.observe)(Observation::Arrived { send, finish });
        let found = if message.region().is_some() {
            self.partners.get(&send).copied().filter(|&recv| *self.stage(recv) == Stage::Started)
        } else {
            let envelope = Envelope { source: send.rank, tag: message.tag, index: send.index };
            let host = &mut self.hosts[message.peer as usize];
            let found = host.posted.take(envelope, self.has_wildcards);
            if found.is_none() {
                host.unexpected.put(envelope);
            }
            found.map(|posted| OpId { rank: message.peer, index: posted.index })
        };
        match found {
            Some(recv) => self.complete_match(send, recv, message, time),
            None => *self.stage(send) = Stage::Unexpected,
        }
    }

    /// The size and units of whichever end came `last` decide whether and how the send is acknowledged.
    fn complete_match(&mut self, send: OpId, recv: OpId, last: &Message, time: u64) {
        (self.observe)(Observation::Matched { send, recv });
        if !self.is_eager(last) {
            self.complete(send);
            let cpu = &mut self.clocks(send.rank, last.cpu).cpu;
            *cpu = time.max(*cpu);
            let tx = &mut self.clocks(send.rank, last.nic).tx;
            *tx = time.max(*tx);
        }
        self.complete(recv);
        *self.stage(send) = Stage::Done;
        *self.stage(recv) = Stage::Done;
    }

    fn start(&mut self, op: OpId, start: u64, finish: u64) {
        *self.stage(op) = Stage::Started;
        (self.observe)(Observation::Ran { op, start, finish });
        self.satisfy(op, true);
    }

    fn complete(&mut self, op: OpId) {
        self.satisfy(op, false);
    }

    fn satisfy(&mut self, op: OpId, on_start: bool) {
        let successors = self.schedule.ranks[op.rank as usize].successors(op.index);
        let waiting: SmallVec<[u32; 8]> =
            successors.filter(|edge| (edge.1 == Order::IRequires) == on_start).map(|edge| edge.0).collect();
        // The graph lists the latest dependency first.
        for &index in waiting.iter().rev() {
            let unmet = &mut self.unmet[self.hosts[op.rank as usize].first + index as usize];
            *unmet -= 1;
            if *unmet == 0 {
                self.ready.push(OpId { rank: op.rank, index });
            }
        }
    }

    /// Queues what has become ready. The present plays no part, so an event may lie in the past.
    fn release(&mut self) {
        let mut ready = mem::take(&mut self.ready);
        ready.sort_by_key(|&op| (op.rank, precedence(&self.schedule.op(op).action)));
        for op in ready.drain(..) {
            let time = self.free_at(self.resource(op, false));
            self.enqueue(time, op, false);
        }
        self.ready = ready;
    }
}

/// How long classic GOAL, which knows no data, takes a local operation to be.
pub fn local_duration(action: &Action) -> u64 {
    match action {
        Action::Calc { nanoseconds, .. } => *nanoseconds,
        Action::Exec(exec) => exec.cost.unwrap_or(0),
        _ => 0,
    }
}
