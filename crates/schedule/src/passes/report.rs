//! What the optimiser reports: which passes changed the schedule, and the predicted times.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::pass::Pass;
use crate::check;
use crate::ir::Totals;

/// What came of a pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// Its rewrite was proved right, and kept.
    Fired,
    /// It found nothing that pays.
    Idle,
    /// Its rewrite was dropped, because it might change the order of kernels or of messages without data.
    Declined,
}

/// One pass of an optimisation.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// The pass.
    pub pass: Pass,
    /// What came of it.
    pub outcome: Outcome,
    /// Its rewrite, in words.
    pub summary: String,
    /// Predicted nanoseconds afterwards.
    pub predicted: u64,
}

/// What [`optimize`](super::optimize) did, and what it expects to gain.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The input's totals.
    pub before: Totals,
    /// The output's totals.
    pub after: Totals,
    /// Predicted nanoseconds of the input.
    pub predicted_before: u64,
    /// Predicted nanoseconds of the output.
    pub predicted_after: u64,
    /// Each pass, in order.
    pub steps: Vec<Step>,
    /// What was proved of the input, and so holds for the output.
    #[serde(flatten)]
    pub checked: check::Report,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Step { pass, outcome, summary, .. } in &self.steps {
            match outcome {
                Outcome::Fired => writeln!(f, "{pass:<8} {summary}")?,
                Outcome::Declined => {
                    writeln!(f, "{pass:<9}declined: it might reorder kernels or messages without data")?
                }
                Outcome::Idle => {}
            }
        }
        self.checked.symmetry.iter().try_for_each(|symmetry| writeln!(f, "proved   {symmetry}"))?;
        let (before, after) = (Duration::from_nanos(self.predicted_before), Duration::from_nanos(self.predicted_after));
        writeln!(f, "before   {}; predicted {before:.2?}", self.before)?;
        write!(f, "after    {}; predicted {after:.2?}", self.after)?;
        match self.predicted_after {
            time if time == 0 || time == self.predicted_before => Ok(()),
            _ => write!(f, ", {:.2} times as fast", before.div_duration_f64(after)),
        }
    }
}
