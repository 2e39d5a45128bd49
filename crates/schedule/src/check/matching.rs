//! Which receive each send belongs to.

use goalc_base::diagnostic::Diagnostic;
use goalc_base::{Error, Result};

use super::local::mismatch;
use crate::ir::{ANY, Action, Message, OpId, Payload, PerOp, Schedule};
use crate::loggops::classic_pairs;

/// Messages match only within one of these: whether they lack data, sender, receiver and tag.
type Channel = (bool, u32, u32, u32);

fn channel(id: OpId, action: &Action) -> Option<Channel> {
    let message = action.message()?;
    let (from, to) = if action.is_send() { (id.rank, message.peer) } else { (message.peer, id.rank) };
    Some((message.region().is_none(), from, to, message.tag))
}

/// The partner of every message. A local operation is its own.
pub struct Matching {
    partners: PerOp<OpId>,
    /// Whether classic messages have a choice of partners, which the LogGOPS rules have made.
    pub depends_on_timing: bool,
}

impl Matching {
    pub fn new(schedule: &Schedule) -> Result<Self> {
        let ends = |is_send: bool| {
            let messages = schedule.ops().filter(|(_, op)| op.action.is_send() == is_send);
            let mut ends: Vec<_> = messages.filter_map(|(id, op)| Some((channel(id, &op.action)?, id))).collect();
            ends.sort_unstable();
            ends
        };
        let (mut sends, mut receives) = (ends(true), ends(false));
        let is_wild = |&((_, from, _, tag), _): &(Channel, OpId)| from == ANY || tag == ANY;
        let is_shared = |pair: &[(Channel, OpId)]| pair[0].0.0 && pair[0].0 == pair[1].0;
        let depends_on_timing = sends.iter().chain(&receives).any(is_wild) || sends.windows(2).any(is_shared);
        let mut matching = Self { partners: PerOp::from_fn(schedule, |id| id), depends_on_timing };
        if depends_on_timing {
            classic_pairs(schedule).into_iter().for_each(|(send, receive)| matching.pair(send, receive));
            // What stayed unmatched may wait in a deadlock, which is better explained as one.
            sends.retain(|&(_, id)| matching.partner(id) == id);
            receives.retain(|&(_, id)| matching.partner(id) == id);
        }
        let mut receives = receives.into_iter().peekable();
        for (channel, send) in sends {
            while receives.next_if(|receive| receive.0 < channel).is_some() {}
            if let Some((_, receive)) = receives.next_if(|receive| receive.0 == channel) {
                matching.pair(send, receive);
            }
        }
        matching.refuse_unmatched(schedule)?;
        matching.pairs(schedule).try_for_each(|(send, receive)| check_sizes(schedule, send, receive))?;
        Ok(matching)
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
            sent.tag = if retags { send.index } else { sent.tag };
            let Message { payload, tag, .. } = *sent;
            let received = schedule.action_mut(receive).message_mut().expect("a send's partner is a receive");
            (received.peer, received.tag) = (send.rank, tag);
            received.payload = if has_data { received.payload } else { payload };
        }
    }

    fn refuse_unmatched(&self, schedule: &Schedule) -> Result<()> {
        let unmatched = schedule.ops().filter(|&(id, _)| self.partner(id) == id);
        let unmatched: Vec<_> = unmatched.filter_map(|(id, op)| Some((id, op, channel(id, &op.action)?))).collect();
        let Some(&(id, op, (_, from, to, _))) = unmatched.first() else { return Ok(()) };
        let (kind, other) = if op.action.is_send() { ("send", "receive") } else { ("receive", "send") };
        let mut diagnostic = Diagnostic::new(format!("this {kind} has no matching {other}"));
        diagnostic = schedule.blame(diagnostic, id.rank, op, "");
        let opposite = || unmatched.iter().filter(|candidate| candidate.1.action.is_send() != op.action.is_send());
        if let Some((near, near_op, _)) =
            opposite().find(|other| (other.2.1, other.2.2) == (from, to)).or(opposite().next())
        {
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
        let (from, to) = (send.rank, receive.rank);
        let diagnostic = Diagnostic::new(format!("rank {from} sends {sent}, but rank {to} expects {expected}"));
        let blame = |diagnostic, id: OpId| schedule.blame(diagnostic, id.rank, schedule.op(id), "");
        Err(Error::from([send, receive].into_iter().fold(diagnostic, blame)))
    })
}
