//! Which receive each send belongs to.
//!
//! Messages match in program order within a channel, as MPI's non-overtaking rule has it. Classic messages, which carry
//! no data, match in the order in which they start. Where that leaves a choice, the LogGOPS simulator makes it.

use goalc_base::diagnostic::Diagnostic;
use goalc_base::{Error, Result};

use super::local::mismatch;
use crate::ir::{Action, Message, OpId, Payload, PerOp, Schedule};
use crate::loggops::classic_pairs;

/// A send matches only a receive of the same channel, wildcards aside.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Channel {
    is_classic: bool,
    from: u32,
    to: u32,
    tag: u64,
}

impl Channel {
    fn of(schedule: &Schedule, id: OpId, action: &Action) -> Option<Self> {
        let message = action.message()?;
        let (from, to) = if action.is_send() { (id.rank, message.peer) } else { (message.peer, id.rank) };
        let (from, to) = schedule.represent_pair(from, to);
        Some(Self { is_classic: message.region().is_none(), from, to, tag: message.tag })
    }
}

/// The sends or the receives of a schedule, by channel and then in program order.
fn sorted_ends(schedule: &Schedule, of_sends: bool) -> Vec<(Channel, OpId)> {
    let chosen = schedule.ops().filter(|(_, op)| op.action.is_send() == of_sends);
    let mut ends: Vec<_> = chosen.filter_map(|(id, op)| Some((Channel::of(schedule, id, &op.action)?, id))).collect();
    ends.sort_unstable();
    ends
}

/// The partner of every message. A local operation is its own.
pub struct Matching {
    partners: PerOp<OpId>,
    /// Whether classic messages have a choice of partners, which the LogGOPS rules have made.
    pub depends_on_timing: bool,
}

impl Matching {
    /// Matches all the messages of a whole schedule, and refuses any that lack a partner or differ from it in size.
    pub fn new(schedule: &Schedule) -> Result<Self> {
        let mut sends = sorted_ends(schedule, true);
        let mut receives = sorted_ends(schedule, false);
        let has_wildcards = schedule.ops().any(|(_, op)| op.action.message().is_some_and(Message::has_wildcard));
        let shares_classic_channel =
            sends.iter().zip(sends.iter().skip(1)).any(|((first, _), (second, _))| first.is_classic && first == second);
        let mut matching = Self::unmatched(schedule);
        if has_wildcards || shares_classic_channel {
            matching.depends_on_timing = true;
            for (send, receive) in classic_pairs(schedule) {
                matching.pair(send, receive);
            }
            // What stayed unmatched may wait in a deadlock, which is better explained as one.
            sends.retain(|&(_, id)| matching.partner(id) == id);
            receives.retain(|&(_, id)| matching.partner(id) == id);
        }
        matching.complete(schedule, sends, receives)
    }

    /// Matches classic messages in program order too. A rank that knows only its own part runs them so.
    pub fn in_program_order(schedule: &Schedule) -> Result<Self> {
        Self::unmatched(schedule).complete(schedule, sorted_ends(schedule, true), sorted_ends(schedule, false))
    }

    fn unmatched(schedule: &Schedule) -> Self {
        Self { partners: PerOp::from_fn(schedule, |id| id), depends_on_timing: false }
    }

    /// Pairs the k-th of the given sends in each channel with its k-th receive, and then checks all pairs.
    fn complete(
        mut self,
        schedule: &Schedule,
        sends: Vec<(Channel, OpId)>,
        receives: Vec<(Channel, OpId)>,
    ) -> Result<Self> {
        let mut receives = receives.into_iter().peekable();
        for (channel, send) in sends {
            while receives.next_if(|&(other, _)| other < channel).is_some() {}
            if let Some((_, receive)) = receives.next_if(|&(other, _)| other == channel) {
                self.pair(send, receive);
            }
        }
        self.refuse_unmatched(schedule)?;
        self.pairs(schedule).try_for_each(|(send, receive)| check_sizes(schedule, send, receive))?;
        Ok(self)
    }

    fn pair(&mut self, send: OpId, receive: OpId) {
        (self.partners[send], self.partners[receive]) = (receive, send);
    }

    pub fn partner(&self, id: OpId) -> OpId {
        self.partners[id]
    }

    /// Each send with its receive, in the senders' program order.
    pub fn pairs<'a>(&'a self, schedule: &'a Schedule) -> impl Iterator<Item = (OpId, OpId)> + 'a {
        schedule.ops().filter(|(_, op)| op.action.is_send()).map(|(id, _)| (id, self.partner(id)))
    }

    /// Gives each pair with data a tag of its own, so that it stays a pair wherever operations move.
    pub fn pin_data(&self, schedule: &mut Schedule) {
        self.pin(schedule, true, true);
    }

    /// The same for every pair.
    pub fn pin_all(&self, schedule: &mut Schedule) {
        [true, false].into_iter().for_each(|has_data| self.pin(schedule, has_data, true));
    }

    /// Gives each classic receive the size of its message and, where timing chose its partner, a tag that holds it to that.
    pub fn pin_classic(&self, schedule: &mut Schedule) {
        self.pin(schedule, false, self.depends_on_timing);
    }

    fn pin(&self, schedule: &mut Schedule, has_data: bool, retags: bool) {
        let is_chosen = |message: &&mut Message| message.region().is_some() == has_data;
        for (send, receive) in self.pairs(schedule).collect::<Vec<_>>() {
            let Some(sent) = schedule.action_mut(send).message_mut().filter(is_chosen) else { continue };
            sent.tag = if retags { send.index.into() } else { sent.tag };
            let Message { payload, tag, .. } = *sent;
            let received = schedule.action_mut(receive).message_mut().expect("a send's partner is a receive");
            (received.peer, received.tag) = (send.rank, tag);
            received.payload = if has_data { received.payload } else { payload };
        }
    }

    fn refuse_unmatched(&self, schedule: &Schedule) -> Result<()> {
        let unmatched = schedule.ops().filter(|&(id, _)| self.partner(id) == id);
        let unmatched: Vec<_> =
            unmatched.filter_map(|(id, op)| Some((id, op, Channel::of(schedule, id, &op.action)?))).collect();
        let Some(&(id, op, channel)) = unmatched.first() else { return Ok(()) };
        let (kind, other) = if op.action.is_send() { ("send", "receive") } else { ("receive", "send") };
        let mut diagnostic = Diagnostic::new(format!("this {kind} has no matching {other}"));
        diagnostic = schedule.blame(diagnostic, id.rank, op, "");
        // The partner that was meant is most likely unmatched too, and between the same two ranks.
        let opposite = || unmatched.iter().filter(|(_, other, _)| other.action.is_send() != op.action.is_send());
        let between_same_ranks = opposite().find(|(_, _, other)| (other.from, other.to) == (channel.from, channel.to));
        if let Some((near, near_op, _)) = between_same_ranks.or(opposite().next()) {
            diagnostic = schedule.blame(diagnostic, near.rank, near_op, "unmatched too");
        }
        let rule = "partners name each other and have the same tag, and both or neither carry data";
        Err(diagnostic.note(format!("{} unmatched in all; {rule}", unmatched.len())).into())
    }
}

fn check_sizes(schedule: &Schedule, send: OpId, receive: OpId) -> Result<()> {
    let payload = |id| schedule.op(id).action.message().map(|message| message.payload);
    let difference = match (payload(send), payload(receive)) {
        (Some(Payload::Data(sent)), Some(Payload::Data(expected))) => mismatch(schedule, sent, expected),
        // As in MPI, a classic receive may offer more room than its message needs.
        (Some(Payload::Bytes(sent)), Some(Payload::Bytes(room))) if sent > room => {
            Some((format!("{sent} bytes"), format!("{room} bytes")))
        }
        _ => None,
    };
    difference.map_or(Ok(()), |(sent, expected)| {
        let (from, to) = (send.rank, schedule.op(send).action.message().map_or(receive.rank, |message| message.peer));
        let diagnostic = Diagnostic::new(format!("rank {from} sends {sent}, but rank {to} expects {expected}"));
        let blame = |diagnostic, id: OpId| schedule.blame(diagnostic, id.rank, schedule.op(id), "");
        Err(Error::from([send, receive].into_iter().fold(diagnostic, blame)))
    })
}
