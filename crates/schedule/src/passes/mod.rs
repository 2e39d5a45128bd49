//! The optimiser: rewrites that make a schedule faster on a given machine.
//!
//! Each pass is a module with a function `propose`, which takes the [`Current`] schedule and may return a rewritten
//! one. The driver here keeps a proposal only once `check` has proved it equivalent to its input (translation
//! validation), so a wrong pass gives an error and never a wrong schedule.

#[doc(hidden)]
pub mod brief;
mod copies;
mod current;
mod dead;
mod leaders;
mod merge;
mod overlap;
mod pace;
mod pack;
mod pass;
mod pipeline;
mod prune;
mod reassociate;
mod relay;
mod report;
mod reroute;
mod scratch;
mod tags;
#[cfg(test)]
mod tests;

use goalc_base::Result;

pub use pass::Pass;
pub use report::{Outcome, Report, Step};

#[doc(hidden)]
pub use pipeline::cut;

use crate::check::{self, Flow};
use crate::ir::{Collective, Schedule};
use crate::model::Machine;
use current::{Current, Proposal};

/// Checks a whole schedule, and applies the given passes in their order wherever the machine's model says that they pay.
///
/// All its `ensure`s are proved first. The result keeps those about what the host reads at the end.
pub fn optimize(schedule: &Schedule, machine: &Machine, passes: &[Pass]) -> Result<(Schedule, Report)> {
    optimize_with_flow(schedule, machine, passes).map(|(schedule, _, report)| (schedule, report))
}

#[doc(hidden)]
pub fn optimize_with_flow(schedule: &Schedule, machine: &Machine, passes: &[Pass]) -> Result<(Schedule, Flow, Report)> {
    machine.ensure_ranks(schedule.num_ranks())?;
    let exact: Vec<Pass> = passes.iter().copied().filter(|&pass| pass != Pass::Reassociate).collect();
    let optimized = apply(schedule, machine, &exact)?;
    if exact.len() == passes.len() {
        Ok(optimized)
    } else {
        Ok(replace_reduction(schedule, machine, &exact, optimized))
    }
}

/// Holds the optimised schedule against each optimised algorithm of the library, and returns the fastest.
fn replace_reduction(
    schedule: &Schedule,
    machine: &Machine,
    passes: &[Pass],
    mut best: (Schedule, Flow, Report),
) -> (Schedule, Flow, Report) {
    let original = best.2.clone();
    let mut step = Step {
        pass: Pass::Reassociate,
        outcome: Outcome::Idle,
        summary: String::new(),
        predicted: original.predicted_before,
    };
    for (name, candidate) in reassociate::candidates(schedule, &machine.placement(schedule.num_ranks())) {
        // An algorithm that cannot work on these buffers, as in place, fails its proof.
        let Ok((candidate, flow, report)) = apply(&candidate, machine, passes) else { continue };
        let is_faster = Current::is_worthwhile(report.predicted_after, best.2.predicted_after);
        if is_faster && reassociate::keeps_guarantees(schedule, &original.checked, &report.checked) {
            let summary = format!("replaced by {name}, so the last bits of floating-point results can change");
            step = Step { outcome: Outcome::Fired, summary, predicted: report.predicted_before, ..step };
            best = (
                candidate,
                flow,
                Report { before: original.before, predicted_before: original.predicted_before, ..report },
            );
        }
    }
    best.2.steps.insert(0, step);
    best
}

fn apply(schedule: &Schedule, machine: &Machine, passes: &[Pass]) -> Result<(Schedule, Flow, Report)> {
    let (flow, checked) = check::analyse(schedule)?;
    let mut current = Current::new(schedule.clone(), flow, machine);
    current.schedule.keep_ensures_of_results()?;
    let (predicted_before, mut steps) = (current.predicted, Vec::new());
    for &pass in passes {
        // A barrier may use data only for the order that it brings, which is all that `prune` is sure to keep.
        let is_skipped = pass != Pass::Prune && schedule.implements() == Some(Collective::Barrier);
        let proposal = if is_skipped { None } else { propose(pass, &current)? };
        let keeps_symmetry = |Proposal { schedule, .. }: &Proposal| {
            schedule.symmetry.as_ref().is_none_or(|symmetry| symmetry.holds_for(schedule))
        };
        let (outcome, summary) = match proposal.filter(keeps_symmetry) {
            Some(proposal) => (current.validate_and_keep(pass, proposal.schedule)?, proposal.summary),
            None => (Outcome::Idle, String::new()),
        };
        steps.push(Step { pass, outcome, summary, predicted: current.predicted });
    }
    let (before, after) = (schedule.totals(), current.schedule.totals());
    Ok((
        current.schedule,
        current.flow,
        Report { before, after, predicted_before, predicted_after: current.predicted, steps, checked },
    ))
}

/// Applies the rewrites that a rank can make to its own part without seeing the others. They are safe only if no rank
/// has kernels or messages without data.
#[doc(hidden)]
pub fn simplify(part: &mut Schedule) -> Result<()> {
    copies::remove(part).map(drop)
}

fn propose(pass: Pass, current: &Current) -> Result<Option<Proposal>> {
    match pass {
        Pass::Dead => dead::propose(current),
        Pass::Copies => copies::propose(current),
        Pass::Merge => merge::propose(current),
        Pass::Pipeline => pipeline::propose(current),
        Pass::Scratch => scratch::propose(current),
        Pass::Prune => prune::propose(current),
        Pass::Overlap => overlap::propose(current),
        Pass::Relay => relay::propose(current),
        Pass::Pack => pack::propose(current),
        Pass::Leaders => leaders::propose(current),
        Pass::Reassociate => unreachable!("it replaces the whole schedule, and is no rewrite to validate"),
    }
}
