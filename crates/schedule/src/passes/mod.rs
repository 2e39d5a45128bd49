//! Rewrites that make a schedule faster. Each result is proved equal to its input before it is kept.

mod copies;
mod dead;
mod merge;
mod pipeline;
mod prune;
mod report;
mod scratch;
mod tags;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

pub use report::{Outcome, Report, Step};

#[doc(hidden)]
pub use pipeline::cut;

use crate::check::{self, Difference, Flow};
use crate::ir::{Collective, Hosts, Schedule};
use crate::model::{Machine, simulate_matched};
use goalc_base::{Error, Result};

/// One kind of rewrite.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pass {
    /// Removes operations whose results nobody reads.
    Dead,
    /// Uses data where it already is, instead of copying it.
    Copies,
    /// Makes one message of several between a pair of ranks.
    Merge,
    /// Cuts messages, and the copies and reductions between them, into segments.
    Pipeline,
    /// Lets values share scratch memory, where that makes nothing wait.
    Scratch,
    /// Removes stated dependencies that others imply.
    Prune,
}

impl Pass {
    /// Every pass, in the order that works best.
    pub const ALL: &[Self] = &[Self::Dead, Self::Copies, Self::Merge, Self::Pipeline, Self::Scratch, Self::Prune];

    fn propose(self, current: &Current) -> Result<Option<Proposal>> {
        match self {
            Self::Dead => dead::propose(current),
            Self::Copies => copies::propose(current),
            Self::Merge => merge::propose(current),
            Self::Pipeline => pipeline::propose(current),
            Self::Scratch => scratch::propose(current),
            Self::Prune => prune::propose(current),
        }
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Pass {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|pass| pass.to_string().eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
            Error::usage(format!("`{name}` is not a pass; they are {}", names.join(", ")))
        })
    }
}

/// Checks a whole schedule, and applies the given passes in their order wherever the machine's model says that they pay.
pub fn optimize(schedule: &Schedule, machine: &Machine, passes: &[Pass]) -> Result<(Schedule, Report)> {
    optimize_with_flow(schedule, machine, passes).map(|(schedule, _, report)| (schedule, report))
}

#[doc(hidden)]
pub fn optimize_with_flow(schedule: &Schedule, machine: &Machine, passes: &[Pass]) -> Result<(Schedule, Flow, Report)> {
    let (flow, checked) = check::analyse(schedule)?;
    let mut current = Current::new(schedule.clone(), flow, machine);
    let (predicted_before, mut steps) = (current.predicted, Vec::new());
    for &pass in passes {
        // A barrier may use data only for the order that it brings, which is all that `prune` is sure to keep.
        let is_barred = pass != Pass::Prune && schedule.implements() == Some(Collective::Barrier);
        let proposal = if is_barred { None } else { pass.propose(&current)? };
        let (outcome, summary) = match proposal {
            Some(proposal) => (current.adopt(pass, proposal.schedule)?, proposal.summary),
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

/// The rewrites that one rank can make on its own, if no rank has kernels or messages without data.
#[doc(hidden)]
pub fn simplify(part: &mut Schedule) -> Result<()> {
    copies::remove(part).map(drop)
}

/// A rewritten schedule that has not been validated.
struct Proposal {
    schedule: Schedule,
    summary: String,
}

/// The schedule so far, and what is known of it.
struct Current<'a> {
    schedule: Schedule,
    flow: Flow,
    machine: &'a Machine,
    hosts: Hosts,
    /// Nanoseconds.
    predicted: u64,
}

impl<'a> Current<'a> {
    fn new(schedule: Schedule, flow: Flow, machine: &'a Machine) -> Self {
        let predicted = simulate_matched(&schedule, &flow, machine).finish();
        Self { hosts: machine.placement(schedule.num_ranks()), schedule, flow, machine, predicted }
    }

    /// Never, if the candidate cannot run. Where matching depends on timing, even a sound rewrite may bring that about.
    fn predict(&self, candidate: &Schedule) -> Result<u64> {
        match Flow::new(candidate) {
            Ok(flow) => Ok(simulate_matched(candidate, &flow, self.machine).finish()),
            Err(_) if self.flow.matching.depends_on_timing => Ok(u64::MAX),
            Err(error) => Err(Error::failed(format!("internal error: a rewrite broke the schedule: {error}"))),
        }
    }

    fn adopt(&mut self, pass: Pass, rewritten: Schedule) -> Result<Outcome> {
        match check::compare(&self.schedule, &self.flow, &rewritten) {
            Ok(flow) => {
                *self = Self::new(rewritten, flow, self.machine);
                Ok(Outcome::Fired)
            }
            Err(Difference::Wrong(cause)) if !self.flow.matching.depends_on_timing => Err(Error::failed(format!(
                "internal error: the `{pass}` pass changed the schedule's meaning, so leave it out with --passes: {cause}"
            ))),
            Err(_) => Ok(Outcome::Declined),
        }
    }
}
