//! Proofs about a schedule: that it can run, that it finishes, and what it computes.

mod barrier;
mod equivalence;
mod flow;
mod local;
mod matching;
mod meaning;
#[cfg(test)]
mod tests;
mod values;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use equivalence::{Difference, compare};
#[doc(hidden)]
pub use flow::{Event, Flow};
#[doc(hidden)]
pub use local::check_ranks;
#[doc(hidden)]
pub use matching::Matching;

use crate::ir::{Collective, Schedule};
use goalc_base::{Error, Result};

/// What [`check`] found out about a right schedule.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The collective that it was proved to implement.
    pub implements: Option<Collective>,
    /// Whether all ranks get the same bits, for a collective that gives them all one result.
    pub same_bits: Option<bool>,
    /// Whether operands combine in the order of their ranks, for a collective that reduces.
    pub rank_order: Option<bool>,
    /// What is allowed, but may surprise.
    pub warnings: Vec<String>,
}

/// Checks a whole schedule, and proves its `implements` claim if it makes one.
pub fn check(schedule: &Schedule) -> Result<Report> {
    analyse(schedule).map(|(_, report)| report)
}

#[doc(hidden)]
pub fn analyse(schedule: &Schedule) -> Result<(Flow, Report)> {
    if !schedule.is_whole() {
        return Err(Error::usage("only a whole schedule can be checked, and this is one rank's part"));
    }
    check_ranks(schedule)?;
    let flow = Flow::new(schedule)?;
    let mut report = Report { implements: schedule.implements(), ..Report::default() };
    report.warnings.extend(flow.buffering.iter().map(ToString::to_string));
    match &schedule.claim {
        Some(claim) if claim.collective == Collective::Barrier => barrier::prove(schedule, &flow, claim)?,
        Some(claim) => meaning::prove(schedule, &flow, claim, &mut report)?,
        None => {}
    }
    Ok((flow, report))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.implements {
            Some(collective) => write!(f, "proved to implement {collective}")?,
            None => f.write_str("free of deadlock; it claims nothing further")?,
        }
        let facts = [
            self.same_bits
                .map(|same| if same { "all ranks get the same bits" } else { "bits can differ between ranks" }),
            self.rank_order
                .map(|ordered| if ordered { "operands combine in rank order" } else { "the reduction must commute" }),
        ];
        facts.into_iter().flatten().try_for_each(|fact| write!(f, "; {fact}"))
    }
}
