//! Replaces a schedule that is nothing but a reduction by the library's best algorithm for it.
//!
//! This is the one rewrite that can change bits, since it combines the operands in another order. So it is not proved
//! equal to its input: both are proved to implement the same collective.

use crate::check::Report;
use crate::ir::{Collective, Hosts, Role, Schedule, Slot};
use crate::lang::{Instance, Template, library};

/// A candidate may have this many operations, or as many as the schedule if that is more. It bounds the search's time.
const MAX_OPERATIONS: u64 = 500_000;

/// Each algorithm that fits the schedule's claim and buffers, with its name. None has been checked.
pub(super) fn candidates<'a>(
    schedule: &'a Schedule,
    hosts: &Hosts,
) -> impl Iterator<Item = (&'static str, Schedule)> + 'a {
    let limit = MAX_OPERATIONS.max(schedule.num_operations());
    let instance = Instance::new().hosts(hosts.clone()).max_operations(limit);
    let call = is_only_a_reduction(schedule).then(|| Call::of(schedule)).flatten();
    library().filter_map(move |(name, _)| {
        let Call { head, folder, arguments } = call.as_ref().filter(|call| name.starts_with(&call.folder))?;
        let text = format!("{head}rank _rank in 0..num_ranks {{ call {name}({arguments}) }}\n");
        let candidate = Template::parse(folder, text).and_then(|template| template.instantiate(&instance));
        Some((name, candidate.ok()?))
    })
}

/// Whether a replacement keeps what was proved of the original, where a user may rely on that.
pub(super) fn keeps_guarantees(schedule: &Schedule, original: &Report, replacement: &Report) -> bool {
    let may_not_commute =
        schedule.claim.as_ref().and_then(|claim| claim.op.as_ref()).is_some_and(|op| !op.is_built_in());
    let keeps = |before: Option<bool>, after: Option<bool>| before != Some(true) || after == Some(true);
    keeps(original.same_bits, replacement.same_bits)
        && (!may_not_commute || keeps(original.rank_order, replacement.rank_order))
}

/// Whether it has no effects or further claims, and writes nothing that the host reads besides its claim's results.
fn is_only_a_reduction(schedule: &Schedule) -> bool {
    let claim = schedule.claim.as_ref().filter(|claim| claim.op.is_some() && schedule.num_ensures() == 0);
    let Some(Ok(expected)) = claim.map(|claim| claim.expected(schedule)) else { return false };
    schedule.ops().all(|(id, op)| {
        let is_claimed = |hull: crate::ir::Region| {
            let mut results = expected[id.rank as usize].iter().map(|expected| expected.region);
            results.any(|result| result.buffer == hull.buffer && result.start <= hull.start && hull.end <= result.end)
        };
        let mut visible = op.action.writes().filter(|region| schedule.buffer(region.buffer).role != Role::Scratch);
        !op.action.is_effect() && visible.all(|region| is_claimed(schedule.layouts.hull(region)))
    })
}

/// The text of a schedule that calls one of the library's.
struct Call {
    /// The buffers and the claim.
    head: String,
    folder: String,
    arguments: String,
}

impl Call {
    fn of(schedule: &Schedule) -> Option<Self> {
        let claim = schedule.claim.as_ref()?;
        let (source, target) = claim.buffers?;
        let mut empty =
            Schedule { ranks: schedule.ranks.iter().map(|rank| rank.outline()).collect(), ..schedule.clone() };
        for id in schedule.buffer_ids().filter(|&id| schedule.buffer(id).role == Role::Scratch) {
            empty.ranks.iter_mut().for_each(|rank| rank.set_length(id, 0));
        }
        let (folder, sizes) = match claim.collective {
            Collective::ReduceScatter => {
                let counts = Vec::from_iter(schedule.ranks.iter().map(|rank| rank.length(target)));
                ("reduce_scatterv/".to_owned(), format!("counts: {counts:?}"))
            }
            collective => (format!("{collective}/"), format!("n: {}", schedule.ranks[0].length(source))),
        };
        let root = if claim.collective.signature().1.contains(&Slot::Root) {
            format!(", root: {}", claim.root)
        } else {
            String::new()
        };
        let (op, element) = (claim.op.as_ref()?, schedule.buffer(source).element);
        let [source, target] = [source, target].map(|id| &schedule.buffer(id).name);
        let arguments = format!("{sizes}{root}, T: {element}, op: _op, src: {source}, dst: {target}");
        Some(Self { head: format!("param _op = {op}\n{empty}"), folder, arguments })
    }
}
