//! Turns the events of all ranks into one schedule, in the manner of Schedgen (Hoefler, Siebert and Lumsdaine, 2009).
//!
//! Each rank is a chain of `calc`s. An operation follows the latest, and a wait makes the next follow that operation.
//! Every receive is held to the message that it got in the recorded run.

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Action, Message, Op, OpId, Order, Origin, Payload, Rank, Schedule};
use hashbrown::HashMap;

use super::collectives::Expander;
use super::format::{self, Call, Event, Operation, Trace};

/// The operations of the schedule. They fill about 3 GiB in a simulation.
const MAX_OPERATIONS: u64 = 1 << 24;

/// The n-th collective of the communicator with some identity.
type CollectiveId = (u64, u64);

/// What the two ends of a message have in common, beside their ranks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Channel {
    PointToPoint { communicator: u64, tag: u32 },
    Collective { id: CollectiveId, tag: u64 },
}

/// The sends and the receives between two ranks on each channel, in the order in which they match.
type Ends = HashMap<(u32, u32, Channel), [Vec<OpId>; 2]>;

pub fn schedule(traces: &[Trace], expander: &mut Expander) -> Result<Schedule> {
    let size = traces.len() as u32;
    let calls = agreed_calls(traces)?;
    let (mut schedule, mut ends, mut operations) = (Schedule::idle(size, 0..size), Ends::new(), 0);
    for (rank, trace) in schedule.ranks.iter_mut().zip(traces) {
        let first = push(rank, calc(0));
        let mut chain = Chain { rank, size, latest: first, awaited: Vec::new(), ends: &mut ends };
        chain.replay(trace, &calls, expander, MAX_OPERATIONS - operations)?;
        operations += u64::from(rank.len());
    }
    pair_messages(&mut schedule, ends);
    Ok(schedule)
}

fn damaged(trace: &Trace) -> Error {
    Error::rejected(format!("{} is damaged: an event names something that does not exist", trace.path.display()))
}

/// A communicator, and how many collectives it has had so far.
struct Group<'a> {
    identity: u64,
    members: &'a [u32],
    collectives: u64,
}

impl Group<'_> {
    fn next_collective(&mut self) -> CollectiveId {
        self.collectives += 1;
        (self.identity, self.collectives)
    }
}

/// Each collective as its senders have it.
fn agreed_calls(traces: &[Trace]) -> Result<HashMap<CollectiveId, &Call>> {
    let mut calls: HashMap<CollectiveId, &Call> = HashMap::new();
    for trace in traces {
        let mut groups = Vec::new();
        for event in &trace.events {
            match event {
                &Event::Group { identity, ref members } => groups.push(Group { identity, members, collectives: 0 }),
                Event::Start {
                    group,
                    operation: operation @ (Operation::Collective(_) | Operation::Exchange { .. }),
                } => {
                    let id = groups.get_mut(*group as usize).ok_or_else(|| damaged(trace))?.next_collective();
                    if let Operation::Collective(call) = operation {
                        let agreed = calls.entry(id).or_insert(call);
                        *agreed = if call.bytes > agreed.bytes { call } else { agreed };
                    }
                }
                _ => {}
            }
        }
    }
    Ok(calls)
}

fn calc(nanoseconds: u64) -> Action {
    Action::Calc { nanoseconds, cpu: 0 }
}

fn push(rank: &mut Rank, action: Action) -> u32 {
    rank.push(Op { action, origin: Origin { offset: rank.len(), scope: Origin::NO_SCOPE } })
}

/// One rank's operations so far.
struct Chain<'a> {
    rank: &'a mut Rank,
    size: u32,
    /// The latest `calc`.
    latest: u32,
    /// What has been waited for since.
    awaited: Vec<u32>,
    ends: &'a mut Ends,
}

impl Chain<'_> {
    fn replay(
        &mut self,
        trace: &Trace,
        calls: &HashMap<CollectiveId, &Call>,
        expander: &mut Expander,
        room: u64,
    ) -> Result<()> {
        let received: HashMap<u64, format::Message> = (trace.events.iter())
            .filter_map(|event| match *event {
                Event::Wait { operation, received } => Some((operation, received?)),
                _ => None,
            })
            .collect();
        // For each operation of the trace, the range of the schedule's that it became.
        let (mut groups, mut started) = (Vec::new(), Vec::new());
        for event in &trace.events {
            match event {
                &Event::Compute(nanoseconds) => self.compute(nanoseconds.min(i64::MAX as u64)),
                &Event::Group { identity, ref members } if members.iter().all(|&member| member < self.size) => {
                    groups.push(Group { identity, members, collectives: 0 });
                }
                Event::Start { group, operation } => {
                    if !self.awaited.is_empty() {
                        self.compute(0);
                    }
                    let first = self.rank.len();
                    let group = groups.get_mut(*group as usize).ok_or_else(|| damaged(trace))?;
                    let received = received.get(&(started.len() as u64));
                    self.start(operation, group, received, calls, expander)?.ok_or_else(|| damaged(trace))?;
                    started.push(first..self.rank.len());
                }
                &Event::Wait { operation, .. } => {
                    let ops = started.get(operation as usize).ok_or_else(|| damaged(trace))?.clone();
                    let is_last = |&op: &u32| self.rank.successors(op).all(|(_, order)| order == Order::IRequires);
                    let last = Vec::from_iter(ops.filter(is_last));
                    self.awaited.extend(last);
                }
                Event::Group { .. } | Event::End => return Err(damaged(trace)),
            }
            if u64::from(self.rank.len()) >= room {
                return Err(Error::rejected(format!(
                    "the recording expands past the limit of {MAX_OPERATIONS} operations"
                )));
            }
        }
        self.compute(0);
        Ok(())
    }

    fn compute(&mut self, nanoseconds: u64) {
        let next = push(self.rank, calc(nanoseconds));
        for earlier in self.awaited.drain(..).chain([self.latest]) {
            self.rank.order(earlier, next, Order::Requires);
        }
        self.latest = next;
    }

    /// Adds an operation. `None` says that it names a rank which it cannot.
    fn start(
        &mut self,
        operation: &Operation,
        group: &mut Group,
        received: Option<&format::Message>,
        calls: &HashMap<CollectiveId, &Call>,
        expander: &mut Expander,
    ) -> Result<Option<()>> {
        let communicator = group.identity;
        let between_two = |message: &format::Message| Channel::PointToPoint { communicator, tag: message.tag };
        let first = self.rank.len();
        let is_valid = match operation {
            Operation::Send(sent) => self.message(true, sent, between_two(sent)),
            Operation::Receive => received.is_none_or(|received| self.message(false, received, between_two(received))),
            Operation::Exchange { sent, received } => {
                let channel = Channel::Collective { id: group.next_collective(), tag: 0 };
                sent.iter().all(|sent| self.message(true, sent, channel))
                    && received.iter().all(|received| self.message(false, received, channel))
            }
            Operation::Collective(_) => {
                let id = group.next_collective();
                let Some(own) = group.members.iter().position(|&member| member == self.rank.id) else {
                    return Ok(None);
                };
                self.collective(&expander.expand(calls[&id], group.members)?.ranks[own], group.members, id);
                true
            }
        };
        for op in first..self.rank.len() {
            if self.rank.predecessors(op).next().is_none() {
                self.rank.order(self.latest, op, Order::Requires);
            }
        }
        Ok(is_valid.then_some(()))
    }

    /// Says whether its peer exists.
    fn message(
        &mut self,
        is_send: bool,
        &format::Message { peer, bytes, .. }: &format::Message,
        channel: Channel,
    ) -> bool {
        let message = Message::new(Payload::Bytes(bytes.min(i64::MAX as u64)), peer, 0);
        let index = push(self.rank, if is_send { Action::Send(message) } else { Action::Recv(message) });
        let (from, to) = if is_send { (self.rank.id, peer) } else { (peer, self.rank.id) };
        self.ends.entry((from, to, channel)).or_default()[usize::from(!is_send)]
            .push(OpId { rank: self.rank.id, index });
        peer < self.size
    }

    fn collective(&mut self, part: &Rank, members: &[u32], id: CollectiveId) {
        let first = self.rank.len();
        for Op { action, .. } in part.ops() {
            match action.message() {
                Some(&Message { payload: Payload::Bytes(bytes), peer, tag, .. }) => {
                    let message = format::Message { peer: members[peer as usize], tag: 0, bytes };
                    self.message(action.is_send(), &message, Channel::Collective { id, tag });
                }
                _ => drop(push(self.rank, action.clone())),
            }
        }
        for (earlier, later, order) in part.edges() {
            self.rank.order(first + earlier, first + later, order);
        }
    }
}

/// Gives each pair of a send and a receive a tag of its own. An end without a partner, as after `MPI_Cancel`, does nothing.
fn pair_messages(schedule: &mut Schedule, ends: Ends) {
    let mut actions: Vec<Vec<_>> = schedule
        .ranks
        .iter_mut()
        .map(|rank| rank.graph.node_weights_mut().map(|op| &mut op.action).collect())
        .collect();
    for [sends, receives] in ends.into_values() {
        for (send, receive) in sends.iter().zip(&receives) {
            let sent = actions[send.rank as usize][send.index as usize].message_mut().expect("it is a send");
            sent.tag = send.index.into();
            let message = Message { peer: send.rank, ..*sent };
            *actions[receive.rank as usize][receive.index as usize] = Action::Recv(message);
        }
        let paired = sends.len().min(receives.len());
        for lone in sends[paired..].iter().chain(&receives[paired..]) {
            *actions[lone.rank as usize][lone.index as usize] = calc(0);
        }
    }
}
