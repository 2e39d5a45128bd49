//! The messages of one rank's live runs: their ids, their routes, and how many are in flight.

use goalc_base::Error;
use goalc_schedule::ir::Hosts;

use super::executable::{Program, Way, Work};
use super::run::Run;
use crate::transport::channel::{Channel, Fused, Misfit};
use crate::transport::{Token, Transfer, Transport};

/// What this rank keeps for each other rank.
#[derive(Clone, Copy, Default)]
struct Peer {
    /// The next message id in each direction. Both ends count alike, as they start runs in the same order.
    next_ids: [u32; 2],
    route: Route,
}

#[derive(Clone, Copy, Default)]
enum Route {
    #[default]
    Unknown,
    Transport,
    Channel(u32),
}

pub struct Traffic {
    pub transport: Box<dyn Transport>,
    peers: Vec<Peer>,
    /// Each with whether `busy` lists it.
    channels: Vec<(Channel, bool)>,
    busy: Vec<u32>,
    /// Sends and receives that have started and not finished.
    in_flight: [usize; 2],
    in_transport: usize,
    spans_hosts: bool,
    pub limit: usize,
    done: Vec<Token>,
}

#[inline(always)]
fn finish_message(run: &mut Run, step: u32, in_flight: &mut [usize; 2]) {
    let Run { program, progress, .. } = run;
    progress.finish(program, step);
    match &program.steps[step as usize].work {
        Work::Receive(_, fusion) => {
            in_flight[Way::Receive as usize] -= 1;
            if let Some(fusion) = fusion.as_ref().filter(|fusion| progress.is_absorbed(fusion.step)) {
                progress.finish(program, fusion.step);
            }
        }
        _ => in_flight[Way::Send as usize] -= 1,
    }
}

pub enum Trouble {
    Misfit(Token),
    Transport(Error),
}

impl From<Misfit> for Trouble {
    fn from(Misfit(token): Misfit) -> Self {
        Self::Misfit(token)
    }
}

impl Traffic {
    pub fn new(transport: Box<dyn Transport>, hosts: &Hosts, limit: usize) -> Self {
        let (channels, busy, done) = Default::default();
        Self {
            transport,
            peers: vec![Peer::default(); hosts.num_ranks()],
            channels,
            busy,
            in_flight: [0; 2],
            in_transport: 0,
            spans_hosts: hosts.num_hosts() > 1,
            limit,
            done,
        }
    }

    /// Connects to a program's peers, and makes room for its messages.
    pub fn prepare(&mut self, program: &Program) {
        let Self { transport, peers, channels, busy, done, .. } = self;
        for lane in &program.lanes {
            let route = &mut peers[lane.peer as usize].route;
            if let Route::Unknown = route {
                *route = transport.rings(lane.peer).map_or(Route::Transport, |[outward, inward]| {
                    channels.push((Channel::new(outward, inward), false));
                    Route::Channel(channels.len() as u32 - 1)
                });
            }
            if let Route::Channel(channel) = *route {
                channels[channel as usize].0.reserve(lane.way, lane.messages as usize);
            }
        }
        let messages = program.lanes.iter().map(|lane| lane.messages as usize).sum();
        busy.reserve(channels.len());
        done.reserve(messages);
        transport.reserve(messages);
    }

    #[inline]
    pub fn take_ids(&mut self, run: &mut Run) {
        for (lane, first) in run.program.lanes.iter().zip(&mut run.first_ids) {
            let next = &mut self.peers[lane.peer as usize].next_ids[lane.way as usize];
            (*first, *next) = (*next, next.wrapping_add(lane.messages));
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.in_flight[0] | self.in_flight[1] == 0
    }

    /// Whether messages stall unless they are polled. On one host MPI does its copying in the poll, which can wait.
    #[inline]
    pub fn needs_polling(&self) -> bool {
        !self.busy.is_empty() || self.spans_hosts && self.in_transport > 0
    }

    /// Tells their runs of the messages that the last poll found finished.
    #[inline]
    pub fn finish_done(&mut self, runs: &mut [Option<Box<Run>>]) {
        for &Token { run, step } in &self.done {
            finish_message(
                runs[run as usize].as_mut().expect("a message belongs to a live run"),
                step,
                &mut self.in_flight,
            );
        }
        self.done.clear();
    }

    /// Whether the limit may be what keeps everything from moving.
    pub fn is_at_limit(&self) -> bool {
        self.in_flight.iter().any(|&count| count >= self.limit)
    }

    /// Sends go before receives, because a peer may be waiting for them.
    #[inline]
    pub fn start_ready(&mut self, run: &mut Run, number: u32) -> Result<bool, Misfit> {
        let mut has_started = false;
        loop {
            let mut next =
                |way: usize| (self.in_flight[way] < self.limit).then(|| run.progress.ready[way].pop()).flatten();
            let Some(step) = next(Way::Send as usize).or_else(|| next(Way::Receive as usize)) else {
                return Ok(has_started);
            };
            has_started = true;
            if self.start(run, Token { run: number, step })? {
                finish_message(run, step, &mut self.in_flight);
            }
        }
    }

    /// Says whether the message has already finished.
    #[inline]
    fn start(&mut self, run: &mut Run, token: Token) -> Result<bool, Misfit> {
        let Run { program, progress, loans, first_ids, .. } = run;
        let (way, post, fusion) = match &program.steps[token.step as usize].work {
            Work::Send(post) => (Way::Send, post, None),
            Work::Receive(post, fusion) => (Way::Receive, post, fusion.as_deref()),
            _ => unreachable!("other steps are of other classes"),
        };
        progress.start(program, token.step);
        self.in_flight[way as usize] += 1;
        let id = first_ids[post.lane as usize].wrapping_add(post.number);
        let mut transfer = Transfer { token, id, data: loans.span(post.place, post.bytes) };
        let Route::Channel(number) = self.peers[post.peer as usize].route else {
            self.in_transport += 1;
            self.transport.post(way, post.peer, transfer);
            return Ok(false);
        };
        let (channel, is_listed) = &mut self.channels[number as usize];
        let is_done = match way {
            Way::Send => channel.send(transfer),
            Way::Receive => {
                let fused = fusion.filter(|fusion| progress.absorb(fusion.step)).map(|fusion| {
                    transfer.data = loans.span(fusion.into, post.bytes);
                    Fused {
                        fold: fusion.fold,
                        other: loans.span(fusion.other, post.bytes),
                        arrives_on_left: fusion.arrives_on_left,
                    }
                });
                channel.receive(transfer, fused)?
            }
        };
        if !is_done && !std::mem::replace(is_listed, true) {
            self.busy.push(number);
        }
        Ok(is_done)
    }

    #[inline]
    pub fn poll(&mut self) -> Result<bool, Trouble> {
        if self.in_transport > 0 {
            self.transport.poll(&mut self.done).map_err(Trouble::Transport)?;
            self.in_transport -= self.done.len();
        }
        let (mut has_moved, mut position) = (!self.done.is_empty(), 0);
        while let Some(&number) = self.busy.get(position) {
            let (channel, is_listed) = &mut self.channels[number as usize];
            has_moved |= channel.poll(&mut self.done)?;
            *is_listed = !channel.is_idle();
            if *is_listed {
                position += 1;
            } else {
                self.busy.swap_remove(position);
            }
        }
        Ok(has_moved)
    }
}
