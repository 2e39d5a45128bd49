//! When each operation of a schedule ran, in a simulation or for real.

use crate::check::Matching;
use crate::ir::{Action, OpId, Order, PerOp, Schedule};

/// Nanoseconds from the start of the run.
#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Span {
    pub start: f64,
    pub finish: f64,
}

/// The start and finish of every operation of a whole schedule.
#[derive(Debug, Clone)]
pub struct Timeline {
    pub(crate) spans: PerOp<Span>,
    /// Each message's other end. A local operation is its own.
    pub(crate) partners: PerOp<OpId>,
    pub(super) per_rank: Vec<u64>,
}

impl Timeline {
    #[doc(hidden)]
    pub fn new(schedule: &Schedule, matching: &Matching, spans: PerOp<Span>) -> Self {
        let finish = |rank| spans.of_rank(rank).iter().map(|span| span.finish).fold(0.0, f64::max).round() as u64;
        let per_rank =
            Vec::from_iter(schedule.ranks.iter().map(|rank| finish(rank.id))).repeat(schedule.multiplicity() as usize);
        Self { partners: PerOp::from_fn(schedule, |id| matching.partner(id)), spans, per_rank }
    }

    /// When the last rank finishes, in nanoseconds.
    pub fn finish(&self) -> u64 {
        self.per_rank.iter().copied().max().unwrap_or(0)
    }

    /// When each rank finishes, in nanoseconds.
    pub fn per_rank(&self) -> &[u64] {
        &self.per_rank
    }

    /// From the last operation to finish back to the start, each time through whatever was waited for longest.
    pub(crate) fn critical_path(&self, schedule: &Schedule) -> Vec<OpId> {
        let latest = |a: &(f64, OpId), b: &(f64, OpId)| a.0.total_cmp(&b.0);
        let last = schedule.ops().map(|(id, _)| (self.spans[id].finish, id)).max_by(latest);
        let mut on_path = PerOp::from_fn(schedule, |_| false);
        let step = |&(_, id): &(f64, OpId)| {
            on_path[id] = true;
            let awaited = schedule.ranks[id.rank as usize].predecessors(id.index).map(|(index, order)| {
                let (earlier, span) = (OpId { index, ..id }, self.spans[OpId { index, ..id }]);
                (if order == Order::IRequires { span.start } else { span.finish }, earlier)
            });
            let is_receive = matches!(schedule.op(id).action, Action::Recv(_));
            let send = is_receive.then(|| (self.spans[self.partners[id]].start, self.partners[id]));
            awaited.chain(send).filter(|&(_, other)| !on_path[other]).max_by(latest)
        };
        std::iter::successors(last, step).map(|(_, id)| id).collect()
    }
}
