//! Dead-code elimination, by a backward liveness analysis: removes copies, reductions and messages whose results reach
//! no output and no kernel.

use goalc_base::Result;
use hashbrown::HashMap;
use rangemap::RangeSet;

use super::current::{Current, Proposal};
use crate::ir::{Action, BufferId, OpId, PerOp, Rank, Schedule};

/// The elements of one rank that something later will read.
pub(super) struct Liveness(HashMap<BufferId, RangeSet<u64>>);

impl Liveness {
    pub fn at_end(schedule: &Schedule, rank: &Rank) -> Self {
        let outputs = schedule.buffer_ids().filter(|&id| schedule.buffer(id).role.is_output() && rank.length(id) > 0);
        Self(outputs.map(|id| (id, std::iter::once(0..rank.length(id)).collect())).collect())
    }

    /// Whether an operation has an effect or writes a live element.
    pub fn needs(&self, action: &Action) -> bool {
        let is_self_copy = matches!(action, Action::Copy { from, to } if from == to);
        let is_read = |buffer, range| self.0.get(&buffer).is_some_and(|live| live.overlaps(&range));
        action.is_effect() || !is_self_copy && action.writes().any(|region| is_read(region.buffer, region.range()))
    }

    /// Updates the live elements from those after an operation to those before it.
    pub fn step_back(&mut self, action: &Action) {
        action.writes().for_each(|region| self.0.entry(region.buffer).or_default().remove(region.range()));
        action.reads().for_each(|region| self.0.entry(region.buffer).or_default().insert(region.range()));
    }
}

pub(super) fn propose(current: &Current) -> Result<Option<Proposal>> {
    let Current { schedule, flow, .. } = current;
    let mut liveness: Vec<_> = schedule.ranks.iter().map(|rank| Liveness::at_end(schedule, rank)).collect();
    let is_ordered = |id: OpId| schedule.ranks[id.rank as usize].has_stated_order(id.index);
    let mut is_kept = PerOp::from_fn(schedule, |_| true);
    for id in flow.operations(schedule).rev() {
        let (action, partner, live) =
            (&schedule.op(id).action, flow.matching.partner(id), &mut liveness[id.rank as usize]);
        is_kept[id] = match action {
            Action::Send(_) => is_kept[partner],
            _ => live.needs(action) || is_ordered(id) || is_ordered(partner),
        };
        if is_kept[id] {
            live.step_back(action);
        }
    }
    let removed = schedule.ops().filter(|&(id, _)| !is_kept[id]).count();
    if removed == 0 {
        return Ok(None);
    }
    let mut schedule = schedule.clone();
    for rank in &mut schedule.ranks {
        let is_kept = is_kept.of_rank(rank.id);
        rank.retain(|index| is_kept[index as usize]);
    }
    schedule.link()?;
    Ok(Some(Proposal { schedule, summary: format!("{removed} operations removed, whose results nothing reads") }))
}
