//! Proofs about a schedule: that it can run, that it finishes, and what it computes.
//!
//! [`check`] takes four steps. It checks each rank's operations by themselves, matches sends with receives, sorts all
//! starts and finishes into an order that shows there is no deadlock, and runs the schedule in that order on symbolic
//! data to prove its claims. The passes use the same steps to prove a rewritten schedule equal to the original.

mod barrier;
mod complete_sums;
mod delivery;
mod ensures;
mod equivalence;
mod excerpt;
mod flow;
mod local;
mod matching;
mod meaning;
mod message_order;
mod report;
mod same_bits;
mod terms;
#[cfg(test)]
mod tests;
mod values;

use goalc_base::{Error, Result};

pub use report::{Report, SymmetryUsed};

#[doc(hidden)]
pub use {
    delivery::delivers_as,
    flow::{Event, Flow},
    local::check_ranks,
    matching::Matching,
    message_order::{check_message_order, message_order},
};

pub(crate) use equivalence::{Difference, compare};

use crate::ir::{Collective, Schedule};

/// From this many ranks on, the proof of a reduction looks for rotated sums. Below, following them all takes milliseconds.
const MANY_RANKS: u32 = 512;

/// Checks a whole schedule, and proves its `implements` and `ensure` claims.
pub fn check(schedule: &Schedule) -> Result<Report> {
    analyse(schedule).map(|(_, report)| report)
}

/// Like [`check`], but also returns the matching and the order of events that it found.
#[doc(hidden)]
pub fn analyse(schedule: &Schedule) -> Result<(Flow, Report)> {
    analyse_with(schedule, schedule.size >= MANY_RANKS)
}

/// With `joins_sums`, sums that differ by a rotation of the ranks are checked once.
pub(crate) fn analyse_with(schedule: &Schedule, joins_sums: bool) -> Result<(Flow, Report)> {
    if !schedule.covers_all_ranks() {
        return Err(Error::usage("only a whole schedule can be checked, and this is one rank's part"));
    }
    check_ranks(schedule)?;
    let flow = Flow::new(schedule)?;
    let symmetry = schedule.symmetry.as_ref().map(|symmetry| symmetry.group.into());
    let mut report = Report { implements: schedule.implements(), symmetry, ..Report::of_flow(&flow) };
    match &schedule.claim {
        Some(claim) if claim.collective == Collective::Barrier => barrier::prove(schedule, &flow, claim)?,
        Some(claim) => meaning::prove(schedule, &flow, claim, joins_sums, &mut report)?,
        None => {}
    }
    report.ensures = schedule.num_ensures();
    if report.ensures > 0 {
        ensures::prove(schedule, &flow)?;
    }
    Ok((flow, report))
}
