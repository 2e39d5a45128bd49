//! Dead-code elimination, by a backward liveness analysis: removes copies, reductions and messages whose results reach
//! no output and no kernel.

use goalc_base::Result;
use hashbrown::HashMap;

use super::current::{Current, Proposal};
use crate::blocks::{BlockMap, Fallible};
use crate::ir::{Action, BufferId, Layouts, OpId, PerOp, Rank, Schedule};

/// The elements of one rank that something later will read.
pub(super) struct Liveness(HashMap<BufferId, BlockMap>);

impl Liveness {
    pub fn at_end(schedule: &Schedule, rank: &Rank) -> Fallible<Self> {
        let mut live = Self(HashMap::new());
        for id in schedule.buffer_ids().filter(|&id| schedule.buffer(id).role.is_output()) {
            let elements = live.0.entry(id).or_default();
            schedule.layouts.for_each_set(id.region(0..rank.length(id)), |set| elements.insert(set, ()))?;
        }
        Ok(live)
    }

    /// Whether an operation must stay: it has side effects, or it changes a live element.
    pub fn needs(&self, action: &Action, layouts: &Layouts) -> Fallible<bool> {
        if action.is_effect() || matches!(action, Action::Copy { from, to } if from == to) {
            return Ok(action.is_effect());
        }
        let mut is_read = false;
        for region in action.writes() {
            let Some(live) = self.0.get(&region.buffer) else { continue };
            layouts.for_each_set(region, |set| live.meets(&set).map(|meets| is_read |= meets))?;
        }
        Ok(is_read)
    }

    /// Updates the live elements from those after an operation to those before it.
    pub fn step_back(&mut self, action: &Action, layouts: &Layouts) -> Fallible<()> {
        for region in action.writes() {
            let live = self.0.entry(region.buffer).or_default();
            layouts.for_each_set(region, |set| live.remove(&set))?;
        }
        for region in action.reads() {
            let live = self.0.entry(region.buffer).or_default();
            // Adding what is there already would only cut it into more blocks.
            layouts.for_each_set(region, |set| match !set.is_run() && live.count(&set)? == set.len() {
                true => Ok(()),
                false => live.insert(set, ()),
            })?;
        }
        Ok(())
    }
}

pub(super) fn propose(current: &Current) -> Result<Option<Proposal>> {
    let Current { schedule, flow, .. } = current;
    let mut liveness =
        schedule.ranks.iter().map(|rank| Liveness::at_end(schedule, rank)).collect::<Fallible<Vec<_>>>()?;
    let is_ordered = |id: OpId| schedule.ranks[id.rank as usize].has_stated_order(id.index);
    let mut is_kept = PerOp::from_fn(schedule, |_| true);
    for id in flow.operations(schedule).rev() {
        let (action, partner, live) =
            (&schedule.op(id).action, flow.matching.partner(id), &mut liveness[id.rank as usize]);
        is_kept[id] = match action {
            Action::Send(_) => is_kept[partner],
            _ => live.needs(action, &schedule.layouts)? || is_ordered(id) || is_ordered(partner),
        };
        if is_kept[id] {
            live.step_back(action, &schedule.layouts)?;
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
