//! An order in which a whole schedule can run, or the cycle that shows there is none.

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;
use hashbrown::HashMap;

use super::Matching;
use crate::ir::{Action, OpId, Order, PerOp, Schedule};

/// Operations of a cycle that are quoted.
const LONGEST_QUOTED_CYCLE: usize = 12;

/// The start or the finish of an operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Event {
    pub op: OpId,
    pub is_finish: bool,
}

impl Event {
    pub fn start(op: OpId) -> Self {
        Self { op, is_finish: false }
    }

    pub fn finish(op: OpId) -> Self {
        Self { op, is_finish: true }
    }

    /// 0 for a start and 1 for a finish.
    pub fn side(self) -> usize {
        self.is_finish.into()
    }
}

/// Which sends wait for their receives.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Waiting {
    All,
    ThoseWithData,
    None,
}

/// A matched schedule that finishes.
pub struct Flow {
    pub matching: Matching,
    /// Every event, after all that it waits for.
    pub events: Vec<Event>,
    /// The deadlock that only the buffering of classic messages prevents, if there is one.
    pub buffering: Option<Diagnostic>,
}

impl Flow {
    pub fn new(schedule: &Schedule) -> Result<Self> {
        Self::with_matching(schedule, Matching::new(schedule)?)
    }

    pub(super) fn with_matching(schedule: &Schedule, matching: Matching) -> Result<Self> {
        let sort = |waiting| Events { schedule, matching: &matching, waiting }.sort();
        let (events, buffering) = match sort(Waiting::All) {
            Ok(events) => (events, None),
            Err(cycle) => {
                let events = sort(Waiting::ThoseWithData).map_err(|cycle| refuse(schedule, &cycle))?;
                let warning = Diagnostic::new("this schedule finishes only if its sends without data are buffered");
                (events, Some(explain(schedule, warning, &cycle)))
            }
        };
        Ok(Self { matching, events, buffering })
    }

    /// The events that follow `event` on every machine, whether or not it buffers sends.
    pub fn after<'a>(&'a self, schedule: &'a Schedule, event: Event) -> impl Iterator<Item = Event> + 'a {
        Events { schedule, matching: &self.matching, waiting: Waiting::None }.after(event)
    }

    /// Each operation at the moment when it touches its data: a send as it starts, and others as they finish.
    pub fn operations<'a>(&'a self, schedule: &'a Schedule) -> impl DoubleEndedIterator<Item = OpId> + 'a {
        self.events
            .iter()
            .filter(|event| event.is_finish != schedule.op(event.op).action.is_send())
            .map(|event| event.op)
    }
}

#[derive(Clone, Copy)]
struct Events<'a> {
    schedule: &'a Schedule,
    matching: &'a Matching,
    waiting: Waiting,
}

impl<'a> Events<'a> {
    fn awaits_partner(self, id: OpId) -> bool {
        match &self.schedule.op(id).action {
            Action::Recv(_) => true,
            Action::Send(message) => match self.waiting {
                Waiting::ThoseWithData => message.region().is_some(),
                waiting => waiting == Waiting::All,
            },
            _ => false,
        }
    }

    fn after(self, Event { op, is_finish }: Event) -> impl Iterator<Item = Event> + 'a {
        let successors = self.schedule.ranks[op.rank as usize].successors(op.index);
        let released = successors.filter(move |&(_, order)| (order != Order::IRequires) == is_finish);
        let partner = self.matching.partner(op);
        let finishes = [(!is_finish).then_some(op), (!is_finish && self.awaits_partner(partner)).then_some(partner)];
        (released.map(move |(index, _)| Event::start(OpId { index, ..op })))
            .chain(finishes.into_iter().flatten().map(Event::finish))
    }

    fn before(self, Event { op, is_finish }: Event) -> Vec<Event> {
        if is_finish {
            let partner = self.awaits_partner(op).then(|| self.matching.partner(op));
            return std::iter::once(op).chain(partner).map(Event::start).collect();
        }
        let predecessors = self.schedule.ranks[op.rank as usize].predecessors(op.index);
        predecessors
            .map(|(index, order)| Event { op: OpId { index, ..op }, is_finish: order != Order::IRequires })
            .collect()
    }

    /// Sorts the events, or finds operations of which each waits for the next and the last for the first.
    fn sort(self) -> Result<Vec<Event>, Vec<OpId>> {
        let mut unmet = PerOp::from_fn(self.schedule, |id| [0, 1 + u32::from(self.awaits_partner(id))]);
        for rank in &self.schedule.ranks {
            rank.edges().for_each(|(_, index, _)| unmet[OpId { rank: rank.id, index }][0] += 1);
        }
        let mut sorted = Vec::with_capacity(2 * unmet.len());
        sorted.extend(self.schedule.ops().filter(|&(id, _)| unmet[id][0] == 0).map(|(id, _)| Event::start(id)));
        let mut next = 0;
        while let Some(&event) = sorted.get(next) {
            next += 1;
            for later in self.after(event) {
                let count = &mut unmet[later.op][later.side()];
                *count -= 1;
                sorted.extend((*count == 0).then_some(later));
            }
        }
        let is_stuck = |event: &Event| unmet[event.op][event.side()] > 0;
        let Some(mut event) = self.schedule.ops().map(|(id, _)| Event::finish(id)).find(is_stuck) else {
            return Ok(sorted);
        };
        let (mut path, mut seen) = (Vec::new(), HashMap::new());
        while seen.try_insert(event, path.len()).is_ok() {
            path.push(event.op);
            event = self.before(event).into_iter().find(is_stuck).expect("a stuck event waits for another");
        }
        let mut cycle = path.split_off(seen[&event]);
        cycle.dedup();
        if cycle.len() > 1 && cycle.first() == cycle.last() {
            cycle.pop();
        }
        Err(cycle)
    }
}

fn refuse(schedule: &Schedule, cycle: &[OpId]) -> Diagnostic {
    let rank = &schedule.ranks[cycle[0].rank as usize];
    let is_local = cycle.iter().all(|id| id.rank == rank.id) && rank.sorted().len() < rank.len() as usize;
    let message = match is_local {
        true => format!("the dependencies of rank {} form a cycle", rank.id),
        false => format!("deadlock: {} operations wait for each other in a cycle", cycle.len()),
    };
    explain(schedule, Diagnostic::new(message), cycle)
}

fn explain(schedule: &Schedule, mut diagnostic: Diagnostic, cycle: &[OpId]) -> Diagnostic {
    for (position, &id) in cycle.iter().enumerate().take(LONGEST_QUOTED_CYCLE) {
        let following = (position + 1) % cycle.len();
        let (op, next) = (schedule.op(id), cycle[following]);
        let mut predecessors = schedule.ranks[id.rank as usize].predecessors(id.index);
        let reason = match predecessors.find(|edge| (id.rank, edge.0) == (next.rank, next.index)) {
            Some((_, Order::Data)) if op.action.conflicts_with(&schedule.op(next).action, &schedule.layouts) => {
                "whose region conflicts with its own"
            }
            Some((_, Order::Data)) => "through local operations",
            Some(_) => "which it requires",
            None if op.action.is_send() => "its receive",
            None => "its send",
        };
        let remark = format!("#{} waits for #{}, {reason}", position + 1, following + 1);
        diagnostic = schedule.blame(diagnostic, id.rank, op, &remark);
    }
    match cycle.len().saturating_sub(LONGEST_QUOTED_CYCLE) {
        0 => diagnostic,
        more => diagnostic.note(format!("{more} more operations close the cycle")),
    }
}
