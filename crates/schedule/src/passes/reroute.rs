//! What the passes that send data another way have in common: replacing operations, and adding messages.

use goalc_base::Result;
use hashbrown::HashMap;

use super::current::Current;
use super::tags;
use crate::check::Flow;
use crate::ir::{Action, Message, Op, OpId, Origin, Payload, Region, Schedule};

/// Above the tags that `Matching::pin_data` gives, which are positions of operations.
const FIRST_NEW_TAG: u64 = 1 << 32;

/// A matched send and receive, neither of which has stated dependencies.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub send: OpId,
    pub receive: OpId,
    pub from: Region,
    pub to: Region,
}

/// The transfers of data between different ranks that may take another way, in the senders' program order.
pub(super) fn transfers<'a>(Current { schedule, flow, .. }: &'a Current) -> impl Iterator<Item = Transfer> + 'a {
    let region = |id: OpId| {
        let region = schedule.op(id).action.message()?.region()?;
        (!schedule.ranks[id.rank as usize].has_stated_order(id.index)).then_some(region)
    };
    let between_ranks = flow.matching.pairs(schedule).filter(|(send, receive)| send.rank != receive.rank);
    between_ranks
        .filter_map(move |(send, receive)| Some(Transfer { send, receive, from: region(send)?, to: region(receive)? }))
}

/// The transfers that carry the same data, in groups of at least two.
pub(super) fn repeated_transfers(current: &Current) -> Vec<Vec<Transfer>> {
    let mut groups: Vec<Vec<Transfer>> = Vec::new();
    let mut numbers = HashMap::new();
    for transfer in transfers(current) {
        // Such a send waits only for the last writers of its region, so they tell which data it has.
        let predecessors = current.schedule.ranks[transfer.send.rank as usize].predecessors(transfer.send.index);
        let writers: Vec<u32> = predecessors.map(|(writer, _)| writer).collect();
        let number = *numbers.entry((transfer.send.rank, transfer.from, writers)).or_insert(groups.len());
        groups.resize(groups.len().max(number + 1), Vec::new());
        groups[number].push(transfer);
    }
    groups.retain(|group| group.len() > 1);
    groups
}

/// A place in a rank's program.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Start(u32),
    /// That of an operation, which goes. It must have no stated dependencies.
    InsteadOf(OpId),
    End(u32),
}

impl Place {
    fn rank(self) -> u32 {
        match self {
            Self::Start(rank) | Self::End(rank) | Self::InsteadOf(OpId { rank, .. }) => rank,
        }
    }
}

/// Changes to a copy of the current schedule.
pub(super) struct Rerouting {
    pub schedule: Schedule,
    /// The new operations at each place, in the order of their addition.
    added: HashMap<Place, Vec<Op>>,
    next_tag: u64,
}

impl Rerouting {
    pub fn new(current: &Current) -> Self {
        let mut schedule = current.schedule.clone();
        current.flow.matching.pin_data(&mut schedule);
        Self { schedule, added: HashMap::new(), next_tag: FIRST_NEW_TAG }
    }

    pub fn remove(&mut self, id: OpId) {
        self.added.entry(Place::InsteadOf(id)).or_default();
    }

    fn add(&mut self, place: Place, action: Action, origin: Origin) {
        self.added.entry(place).or_default().push(Op { action, origin });
    }

    /// Moves data by a message or, within one rank, by a copy at the second place. Diagnostics blame `transfer` for it.
    pub fn carry(&mut self, (from_place, from): (Place, Region), (to_place, to): (Place, Region), transfer: Transfer) {
        let [sent_by, received_by] = [transfer.send, transfer.receive].map(|id| self.schedule.op(id).origin);
        if from_place.rank() == to_place.rank() {
            return self.add(to_place, Action::Copy { from, to }, received_by);
        }
        let message = |region, peer: Place| Message::new(Payload::Data(region), peer.rank(), self.next_tag);
        let (send, receive) = (Action::Send(message(from, to_place)), Action::Recv(message(to, from_place)));
        self.add(from_place, send, sent_by);
        self.add(to_place, receive, received_by);
        self.next_tag += 1;
    }

    /// The new schedule, unless it can deadlock.
    pub fn finish(mut self, current: &Current) -> Result<Option<Schedule>> {
        for rank in &mut self.schedule.ranks {
            let mut ops = self.added.remove(&Place::Start(rank.id)).unwrap_or_default();
            let mut positions = Vec::new();
            for (op, index) in rank.ops().zip(0..) {
                positions.push(ops.len() as u32);
                match self.added.remove(&Place::InsteadOf(OpId { rank: rank.id, index })) {
                    Some(replacement) => ops.extend(replacement),
                    None => ops.push(op.clone()),
                }
            }
            ops.extend(self.added.remove(&Place::End(rank.id)).unwrap_or_default());
            let moved = |(earlier, later, order): (u32, u32, _)| {
                (positions[earlier as usize], positions[later as usize], order)
            };
            let stated: Vec<_> = rank.stated().map(moved).collect();
            rank.rebuild(ops, stated);
        }
        self.schedule.link()?;
        if !Flow::new(&self.schedule).is_ok_and(|flow| flow.buffering.is_none() || current.flow.buffering.is_some()) {
            return Ok(None);
        }
        if !current.flow.matching.depends_on_timing {
            tags::renumber(&mut self.schedule)?;
        }
        Ok(Some(self.schedule))
    }
}
