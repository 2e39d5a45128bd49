//! The proof that a rewritten schedule does what the original did.

use hashbrown::HashMap;

use super::terms::{Pieces, Terms};
use super::values::Memory;
use super::{Event, Flow, check_ranks};
use crate::blocks::{Fallible, TooIrregular};
use crate::ir::{Action, BufferId, Op, OpId, Origin, PerOp, Role, Schedule};

/// Events that the search for lost order may visit: this many, and some more for each event.
const SEARCH_BUDGET: (usize, usize) = (1 << 24, 16);

/// Why a rewritten schedule cannot stand in for the original.
#[derive(Debug)]
pub enum Difference {
    /// It computes something else or cannot run, which no sound rewrite brings about.
    Wrong(String),
    /// It was not shown to keep every order among kernels and messages without data, or is too irregular to compare.
    Unproved,
}

/// Compares `after` with `before`, whose flow is given, and returns the flow of `after`.
pub fn compare(before: &Schedule, old_flow: &Flow, after: &Schedule) -> Result<Flow, Difference> {
    let wrong = |error: goalc_base::Error| Difference::Wrong(error.to_string());
    check_interface(before, after).map_err(Difference::Wrong)?;
    check_ranks(after).map_err(wrong)?;
    let new_flow = Flow::new(after).map_err(wrong)?;
    if let (None, Some(deadlock)) = (&old_flow.buffering, &new_flow.buffering) {
        return Err(Difference::Wrong(deadlock.to_string()));
    }
    let effects = pair_effects(before, after).map_err(Difference::Wrong)?;
    let mut terms = Terms::default();
    let old = Memory::after(before, old_flow, &mut terms).map_err(wrong)?;
    let new = Memory::after(after, &new_flow, &mut terms).map_err(wrong)?;
    match differing_data(before, &terms, &old, &new) {
        Ok(None) => {}
        Ok(Some(difference)) => return Err(Difference::Wrong(difference)),
        Err(TooIrregular) => return Err(Difference::Unproved),
    }
    if keeps_order((before, old_flow), (after, &new_flow), &effects) { Ok(new_flow) } else { Err(Difference::Unproved) }
}

/// Says where two runs differ in what the host or a kernel sees, if they do.
pub(super) fn differing_data(
    schedule: &Schedule,
    terms: &Terms,
    old: &Memory,
    new: &Memory,
) -> Fallible<Option<String>> {
    for buffer in schedule.buffer_ids().filter(|&id| schedule.buffer(id).role.is_output()) {
        for rank in &schedule.ranks {
            let region = buffer.region(0..rank.length(buffer));
            if !terms.are_equal(&old.read(rank.id, region)?, &new.read(rank.id, region)?)? {
                return Ok(Some(format!("rank {} ends with other data in {}", rank.id, schedule.show(region))));
            }
        }
    }
    // The kernels have been paired already, with their numbers of regions.
    let mut kernels = Vec::from_iter(&old.kernel_inputs);
    kernels.sort_unstable_by_key(|(kernel, _)| **kernel);
    for (kernel, inputs) in kernels {
        let new_inputs: &[Pieces] = &new.kernel_inputs[kernel];
        for (before, after) in inputs.iter().zip(new_inputs) {
            if !terms.are_equal(before, after)? {
                return Ok(Some(format!("a kernel of rank {} is given other data", kernel.0)));
            }
        }
    }
    Ok(None)
}

pub(super) fn check_interface(before: &Schedule, after: &Schedule) -> Result<(), String> {
    let interface = |schedule: &Schedule| {
        let bound = schedule.buffer_ids().filter(|&id| schedule.buffer(id).role != Role::Scratch);
        let lengths = |id| schedule.ranks.iter().map(|rank| rank.length(id)).collect::<Vec<_>>();
        bound.map(|id| (id, schedule.buffer(id).clone(), lengths(id))).collect::<Vec<_>>()
    };
    match before.size == after.size && before.claim == after.claim && interface(before) == interface(after) {
        true => Ok(()),
        false => Err("its ranks, buffers or claim differ".to_owned()),
    }
}

/// An effect, apart from where its data lies.
fn outline(schedule: &Schedule, op: &Op) -> Action {
    let mut action = op.action.clone();
    action.map_regions(|_, region| {
        BufferId::new(schedule.buffer(region.buffer).element as usize).region(0..region.len())
    });
    action
}

/// Finds each effect of `before` in `after`, which must have no others.
fn pair_effects(before: &Schedule, after: &Schedule) -> Result<HashMap<OpId, OpId>, String> {
    let mut unclaimed: HashMap<(u32, Origin), OpId> = HashMap::new();
    for (id, op) in after.ops().filter(|(_, op)| op.action.is_effect()) {
        if unclaimed.insert((id.rank, op.origin), id).is_some() {
            return Err(format!("rank {} repeats `{}`", id.rank, after.show(&op.action)));
        }
    }
    let pairs = before.ops().filter(|(_, op)| op.action.is_effect()).map(|(id, op)| {
        match unclaimed.remove(&(id.rank, op.origin)) {
            Some(kept) if outline(after, after.op(kept)) == outline(before, op) => Ok((id, kept)),
            _ => Err(format!("rank {} has lost `{}`", id.rank, before.show(&op.action))),
        }
    });
    let pairs = pairs.collect::<Result<_, _>>()?;
    match unclaimed.values().min() {
        Some(&id) => Err(format!("rank {} has gained `{}`", id.rank, after.show(&after.op(id).action))),
        None => Ok(pairs),
    }
}

/// Any order between two effects is a chain of steps from one effect to the next, so it is enough that those remain.
fn keeps_order(before: (&Schedule, &Flow), after: (&Schedule, &Flow), effects: &HashMap<OpId, OpId>) -> bool {
    let mut budget = SEARCH_BUDGET.0 + SEARCH_BUDGET.1 * before.1.events.len();
    let (mut old, mut new) = (Search::new(before), Search::new(after));
    let mut position = PerOp::from_fn(after.0, |_| [0; 2]);
    after.1.events.iter().zip(0_u32..).for_each(|(event, at)| position[event.op][event.side()] = at);
    let moved = |event: Event| effects.get(&event.op).map(|&op| Event { op, ..event });
    before.1.events.iter().filter_map(|&event| Some((event, moved(event)?))).all(|(source, new_source)| {
        let mut next = Vec::new();
        old.explore(source, &mut budget, |event| moved(event).map(|effect| next.push(effect)).is_none());
        let last = next.iter().map(|event| position[event.op][event.side()]).max();
        // Most steps are single edges that are still there.
        new.explore(new_source, &mut budget, |_| false);
        if !next.iter().all(|&event| new.reached(event)) {
            new.explore(new_source, &mut budget, |event| Some(position[event.op][event.side()]) < last);
        }
        budget > 0 && next.iter().all(|&event| new.reached(event))
    })
}

struct Search<'a> {
    graph: (&'a Schedule, &'a Flow),
    /// The number of the search that last reached each event.
    marks: PerOp<[u32; 2]>,
    number: u32,
}

impl<'a> Search<'a> {
    fn new(graph: (&'a Schedule, &'a Flow)) -> Self {
        Self { graph, marks: PerOp::from_fn(graph.0, |_| [0; 2]), number: 0 }
    }

    /// Reaches what follows `source`, and goes on from each event for which `goes_on` holds.
    fn explore(&mut self, source: Event, budget: &mut usize, mut goes_on: impl FnMut(Event) -> bool) {
        self.number += 1;
        let mut pending: smallvec::SmallVec<[Event; 8]> = smallvec::smallvec![source];
        while let Some(event) = pending.pop().filter(|_| *budget > 0) {
            for later in self.graph.1.after(self.graph.0, event) {
                *budget = budget.saturating_sub(1);
                if std::mem::replace(&mut self.marks[later.op][later.side()], self.number) != self.number
                    && goes_on(later)
                {
                    pending.push(later);
                }
            }
        }
    }

    fn reached(&self, event: Event) -> bool {
        self.marks[event.op][event.side()] == self.number
    }
}
