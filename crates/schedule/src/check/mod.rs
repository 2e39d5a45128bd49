//! Proofs about a schedule: that it can run, that it finishes, and what it computes.
//!
//! [`check`] takes four steps. It checks each rank's operations by themselves, matches sends with receives, sorts all
//! starts and finishes into an order that shows there is no deadlock, and runs the schedule in that order on symbolic
//! data to prove its claims. The passes use the same steps to prove a rewritten schedule equal to the original.

mod barrier;
mod ensures;
mod equivalence;
mod excerpt;
mod flow;
mod local;
mod matching;
mod meaning;
mod message_order;
mod report;
mod terms;
#[cfg(test)]
mod tests;
mod values;

use goalc_base::{Error, Result};

pub use report::Report;

#[doc(hidden)]
pub use {
    flow::{Event, Flow},
    local::check_ranks,
    matching::Matching,
    message_order::{check_message_order, message_order},
};

pub(crate) use equivalence::{Difference, compare};

use crate::ir::{Collective, Schedule};

/// Checks a whole schedule, and proves its `implements` and `ensure` claims.
pub fn check(schedule: &Schedule) -> Result<Report> {
    analyse(schedule).map(|(_, report)| report)
}

/// Like [`check`], but also returns the matching and the order of events that it found.
#[doc(hidden)]
pub fn analyse(schedule: &Schedule) -> Result<(Flow, Report)> {
    if !schedule.is_whole() {
        return Err(Error::usage("only a whole schedule can be checked, and this is one rank's part"));
    }
    check_ranks(schedule)?;
    let flow = Flow::new(schedule)?;
    let mut report = Report { implements: schedule.implements(), ..Report::of_flow(&flow) };
    match &schedule.claim {
        Some(claim) if claim.collective == Collective::Barrier => barrier::prove(schedule, &flow, claim)?,
        Some(claim) => meaning::prove(schedule, &flow, claim, &mut report)?,
        None => {}
    }
    report.ensures = schedule.num_ensures();
    if report.ensures > 0 {
        ensures::prove(schedule, &flow)?;
    }
    Ok((flow, report))
}
