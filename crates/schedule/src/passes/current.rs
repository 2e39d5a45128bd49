//! What a pass is given and what it returns, and the validation that stands between a proposal and the next pass.

use goalc_base::{Error, Result};

use super::pass::Pass;
use super::report::Outcome;
use crate::check::{self, Difference, Flow};
use crate::ir::{Hosts, Schedule};
use crate::model::{Machine, simulate_matched};

/// A rewrite that restructures must bring the predicted time below this fraction, as the model is no more exact than that.
const WORTHWHILE_FRACTION: f64 = 0.97;

/// A rewritten schedule that has not been validated.
pub(super) struct Proposal {
    pub schedule: Schedule,
    pub summary: String,
}

/// The schedule so far, and what is known of it.
pub(super) struct Current<'a> {
    pub schedule: Schedule,
    pub flow: Flow,
    pub machine: &'a Machine,
    pub hosts: Hosts,
    /// The predicted finishing time, in nanoseconds.
    pub predicted: u64,
}

impl<'a> Current<'a> {
    pub fn new(schedule: Schedule, flow: Flow, machine: &'a Machine) -> Self {
        let predicted = simulate_matched(&schedule, &flow, machine).finish();
        Self { hosts: machine.placement(schedule.num_ranks()), schedule, flow, machine, predicted }
    }

    /// A candidate's finishing time in nanoseconds, or `u64::MAX` if it cannot run. Even a sound rewrite may bring that
    /// about where matching depends on timing.
    pub fn predict(&self, candidate: &Schedule) -> Result<u64> {
        match Flow::new(candidate) {
            Ok(flow) => Ok(simulate_matched(candidate, &flow, self.machine).finish()),
            Err(_) if self.flow.matching.depends_on_timing => Ok(u64::MAX),
            Err(error) => Err(Error::failed(format!("internal error: a rewrite broke the schedule: {error}"))),
        }
    }

    /// Whether a predicted time is enough below another to restructure a schedule for.
    pub fn is_worthwhile(predicted: u64, to_beat: u64) -> bool {
        (predicted as f64) < WORTHWHILE_FRACTION * to_beat as f64
    }

    /// What another pass makes of a candidate that can run, and the time of that.
    pub fn improve(
        &self,
        candidate: Schedule,
        pass: fn(&Current) -> Result<Option<Proposal>>,
    ) -> Result<(Schedule, u64)> {
        let flow = Flow::new(&candidate)?;
        let candidate = Self::new(candidate, flow, self.machine);
        match pass(&candidate)? {
            Some(Proposal { schedule, .. }) => self.predict(&schedule).map(|predicted| (schedule, predicted)),
            None => Ok((candidate.schedule, candidate.predicted)),
        }
    }

    /// Makes a rewritten schedule the current one, if it is proved equivalent.
    pub fn validate_and_keep(&mut self, pass: Pass, rewritten: Schedule) -> Result<Outcome> {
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
