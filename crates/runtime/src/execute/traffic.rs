//! The messages of one rank's live runs: their ids, their routes, and how many are in flight.
//!
//! The scheduler hands ready sends and receives to [`Traffic`]. Those for a peer that shares memory go through a
//! [`Channel`], and the rest go to the transport.

use goalc_base::Error;
use goalc_schedule::ir::Hosts;

use super::bindings::Bindings;
use super::executable::{Executable, Location, Message, Queue, Work};
use super::run::Run;
use crate::memory::Span;
use crate::transport::channel::{Channel, OnArrival, ReduceOnArrival, SizeMismatch};
use crate::transport::{Direction, Token, Transfer, Transport};

pub struct Traffic {
    pub transport: Box<dyn Transport>,
    /// Indexed by rank.
    peers: Vec<Peer>,
    channels: Vec<OpenChannel>,
    /// The channels with transfers in progress, which are the only ones that need polling.
    busy_channels: Vec<u32>,
    /// The sends and the receives that have started and not finished, by [`Direction`].
    in_flight: [usize; 2],
    /// The most that may be in flight in each direction.
    pub limit: usize,
    /// How many of those in flight the transport has.
    in_transport: usize,
    spans_hosts: bool,
    offers_single_copies: bool,
    /// What the last poll found finished.
    finished: Vec<Token>,
}

/// What this rank keeps for each other rank.
#[derive(Clone, Copy, Default)]
struct Peer {
    /// The next message id, by [`Direction`]. Both ends count alike, as they start runs in the same order.
    next_ids: [u32; 2],
    route: Route,
}

#[derive(Clone, Copy, Default)]
enum Route {
    /// No plan has had a message for this peer yet.
    #[default]
    Unknown,
    Transport,
    Channel(u32),
}

struct OpenChannel {
    channel: Channel,
    /// Whether it is among the `busy_channels`.
    is_busy: bool,
}

pub enum MessageError {
    Size(SizeMismatch),
    Transport(Error),
}

impl Traffic {
    pub fn new(transport: Box<dyn Transport>, hosts: &Hosts, limit: usize) -> Self {
        Self {
            transport,
            peers: vec![Peer::default(); hosts.num_ranks()],
            channels: Vec::new(),
            busy_channels: Vec::new(),
            in_flight: [0; 2],
            limit,
            in_transport: 0,
            spans_hosts: hosts.num_hosts() > 1,
            offers_single_copies: true,
            finished: Vec::new(),
        }
    }

    /// Connects to an executable's peers, and makes room for its messages so that its runs allocate nothing.
    pub fn prepare(&mut self, executable: &Executable) {
        for lane in &executable.lanes {
            if let Route::Channel(index) = self.connect(lane.peer) {
                self.channels[index as usize].channel.reserve(lane.direction, lane.messages as usize);
            }
        }
        let messages = executable.lanes.iter().map(|lane| lane.messages as usize).sum();
        self.busy_channels.reserve(self.channels.len());
        self.finished.reserve(messages);
        self.transport.reserve(messages);
    }

    fn connect(&mut self, peer: u32) -> Route {
        let route = &mut self.peers[peer as usize].route;
        if let Route::Unknown = route {
            *route = match self.transport.rings(peer) {
                Some([outward, inward]) => {
                    let mut channel = Channel::new(outward, inward, self.transport.bell(peer));
                    if self.transport.has_processes() {
                        channel.allow_single_copy(self.offers_single_copies, !self.transport.is_oversubscribed());
                    }
                    self.channels.push(OpenChannel { channel, is_busy: false });
                    Route::Channel(self.channels.len() as u32 - 1)
                }
                None => Route::Transport,
            };
        }
        *route
    }

    /// The channel to a peer that shares memory.
    #[inline(always)]
    pub fn channel(&mut self, peer: u32) -> Option<&mut Channel> {
        let Route::Channel(index) = self.peers[peer as usize].route else { return None };
        Some(&mut self.channels[index as usize].channel)
    }

    /// Says whether this rank's messages within a host may be copied once. Receivers need not know.
    pub fn switch_single_copy(&mut self, is_on: bool) {
        self.channels.iter_mut().for_each(|open| open.channel.switch_single_copy(is_on));
        self.offers_single_copies = is_on;
    }

    /// Gives a new run the next ids in each of its lanes.
    #[inline]
    pub fn assign_ids(&mut self, run: &mut Run) {
        for (lane, first) in run.executable.lanes.iter().zip(&mut run.first_ids) {
            let next = &mut self.peers[lane.peer as usize].next_ids[lane.direction as usize];
            *first = *next;
            *next = next.wrapping_add(lane.messages);
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.in_flight[0] | self.in_flight[1] == 0
    }

    /// Whether messages stall unless they are polled. On one host MPI does its copying in the poll, which can wait.
    #[inline]
    pub fn needs_polling(&self) -> bool {
        !self.busy_channels.is_empty() || self.spans_hosts && self.in_transport > 0
    }

    /// Whether the limit may be what keeps everything from moving.
    pub fn is_at_limit(&self) -> bool {
        self.in_flight.iter().any(|&count| count >= self.limit)
    }

    /// Starts the run's ready messages, up to the limit, and says whether there were any.
    #[inline]
    pub fn start_ready(&mut self, run: &mut Run, run_id: u32) -> Result<bool, SizeMismatch> {
        let mut has_started = false;
        while let Some(step) = self.next_ready(run) {
            has_started = true;
            let has_finished = self.start(run, Token { run: run_id, step })?;
            if has_finished {
                finish_message(run, step, &mut self.in_flight);
            }
        }
        Ok(has_started)
    }

    /// Sends go before receives, because a peer may be waiting for them.
    #[inline(always)]
    fn next_ready(&self, run: &mut Run) -> Option<u32> {
        let has_room = |direction: Direction| self.in_flight[direction as usize] < self.limit;
        if has_room(Direction::Send)
            && let Some(step) = run.steps.pop_ready(Queue::Send)
        {
            return Some(step);
        }
        if has_room(Direction::Receive) { run.steps.pop_ready(Queue::Receive) } else { None }
    }

    /// Says whether the message has already finished.
    #[inline]
    fn start(&mut self, run: &mut Run, token: Token) -> Result<bool, SizeMismatch> {
        let Run { executable, steps, bindings, first_ids, .. } = run;
        let (direction, message, fused) = match &executable.steps[token.step as usize].work {
            Work::Send(message) => (Direction::Send, message, None),
            Work::Receive(message, fused) => (Direction::Receive, message, fused.as_deref()),
            _ => unreachable!("other steps join other queues"),
        };
        steps.start(executable, token.step);
        self.in_flight[direction as usize] += 1;
        let id = first_ids[message.lane as usize].wrapping_add(message.number);
        let strided = bindings.strided(message.location);
        let data =
            if strided.is_some() { packed(bindings, message) } else { bindings.span(message.location, message.bytes) };
        let mut transfer = Transfer { token, id, data };
        let Route::Channel(index) = self.peers[message.peer as usize].route else {
            if let (Some(strided), Direction::Send) = (strided, direction) {
                strided.pack(0, data);
            }
            self.in_transport += 1;
            self.transport.post(direction, message.peer, transfer);
            return Ok(false);
        };
        let OpenChannel { channel, is_busy } = &mut self.channels[index as usize];
        let has_finished = match direction {
            Direction::Send => channel.send(transfer, strided),
            Direction::Receive => {
                let mut on_arrival = strided.map_or(OnArrival::Copy, OnArrival::Unpack);
                if let Some(fused) = fused
                    && steps.try_fuse(fused.step)
                {
                    transfer.data = bindings.span(fused.into, message.bytes);
                    on_arrival = OnArrival::Reduce(ReduceOnArrival {
                        reduction: fused.reduction,
                        other_operand: bindings.span(fused.other_operand, message.bytes),
                        arrives_on_left: fused.arrives_on_left,
                    });
                }
                channel.receive(transfer, on_arrival)?
            }
        };
        if !has_finished && !*is_busy {
            *is_busy = true;
            self.busy_channels.push(index);
        }
        Ok(has_finished)
    }

    /// Moves the messages in flight on, and says whether any did move. [`Traffic::report_finished`] must follow if so.
    #[inline]
    pub fn poll(&mut self) -> Result<bool, MessageError> {
        if self.in_transport > 0 {
            self.transport.poll(&mut self.finished).map_err(MessageError::Transport)?;
            self.in_transport -= self.finished.len();
        }
        let mut has_moved = !self.finished.is_empty();
        let mut position = 0;
        while let Some(&index) = self.busy_channels.get(position) {
            let OpenChannel { channel, is_busy } = &mut self.channels[index as usize];
            has_moved |= channel.poll(&mut self.finished).map_err(MessageError::Size)?;
            *is_busy = !channel.is_idle();
            if *is_busy {
                position += 1;
            } else {
                self.busy_channels.swap_remove(position);
            }
        }
        Ok(has_moved)
    }

    /// Tells their runs of the messages that the last poll found finished.
    #[inline]
    pub fn report_finished(&mut self, runs: &mut [Option<Box<Run>>]) {
        for &Token { run, step } in &self.finished {
            let run = runs[run as usize].as_mut().expect("a message belongs to a live run");
            if let Work::Receive(message, _) = &run.executable.steps[step as usize].work
                && let Some(strided) = run.bindings.strided(message.location)
                && !matches!(self.peers[message.peer as usize].route, Route::Channel(_))
            {
                strided.unpack(0, packed(&run.bindings, message));
            }
            finish_message(run, step, &mut self.in_flight);
        }
        self.finished.clear();
    }
}

/// The room in which a strided message is packed.
fn packed(bindings: &Bindings, message: &Message) -> Span {
    bindings.span(Location::new(Location::HOST_SCRATCH, message.packed_offset), message.bytes)
}

#[inline(always)]
fn finish_message(run: &mut Run, step: u32, in_flight: &mut [usize; 2]) {
    let Run { executable, steps, .. } = run;
    steps.finish(executable, step);
    match &executable.steps[step as usize].work {
        Work::Receive(_, fused) => {
            in_flight[Direction::Receive as usize] -= 1;
            if let Some(fused) = fused
                && steps.is_fused(fused.step)
            {
                steps.finish(executable, fused.step);
            }
        }
        _ => in_flight[Direction::Send as usize] -= 1,
    }
}
