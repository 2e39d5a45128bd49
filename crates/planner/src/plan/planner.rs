//! The planner's entry: chooses the plan to run under a memory limit, and the next one if that runs out of memory.
//!
//! Estimates only choose among plans. The run itself keeps the limit, so a plan that may not fit can safely be tried:
//!
//! 1. A plan whose estimates fit the budget is the first choice, if it takes a reasonable time.
//! 2. Otherwise the plan that would run without a limit is tried, unless a [lower bound](lower_bound) rules it out.
//! 3. If a plan runs out of memory, the rest is planned with smaller pieces, and at last as without a limit. So a
//!    job that fits a limit when it is given none is not refused under it.

use std::sync::Arc;

use goalc_base::{Error, ErrorKind, Result};
use hashbrown::HashMap;
use indicatif::HumanBytes;

use super::advice::{self, NEGLIGIBLE_DELAY_NS, takes_reasonable_time};
use super::estimate::Estimate;
use super::passes::{Candidate, Passes};
use super::sampling::{self, Sampler, Samples};
use super::settings::Settings;
use super::steps::{Plan, Steps, checksum};
use super::{cost, lower_bound};
use crate::ir::graph::Graph;

/// Each time that a plan runs out of memory, pieces are planned this many times smaller, ...
const MORE_CAUTION: f64 = 4.0;
/// ... up to this caution. The engine also halves the blocks of loops by itself.
const MOST_CAUTION: f64 = 32.0;

/// A graph to plan. The plan depends on these alone, so every rank finds the same.
pub struct Request<'a> {
    pub graph: &'a Graph,
    pub inputs: &'a HashMap<String, Estimate>,
    pub settings: Settings,
    pub sampler: Sampler<'a>,
    /// No smaller limit is advised than this, which the process needs for what it has done already.
    pub least_advice: u64,
}

/// The kinds of plan that have run out of memory during one run.
#[derive(Debug, Default)]
pub struct Tried {
    /// The highest caution of those whose estimates did fit, or 0.
    caution: f64,
    without_limit: bool,
}

impl Tried {
    pub fn add(&mut self, failed: &Steps) {
        match failed.exceeds_budget() {
            true => self.without_limit = true,
            false => self.caution = self.caution.max(failed.settings.caution),
        }
    }
}

struct Planner<'a> {
    graph: &'a Graph,
    inputs: &'a HashMap<String, Estimate>,
    settings: Settings,
    samples: Samples<'a>,
    least_advice: u64,
}

impl<'a> Request<'a> {
    fn planner(self) -> Planner<'a> {
        let Self { graph, inputs, settings, sampler, least_advice } = self;
        let settings = Settings { caution: Settings::USUAL_CAUTION, ..settings };
        Planner { graph, inputs, settings, samples: Samples::new(sampler, settings), least_advice }
    }

    /// The plan to try first.
    pub fn plan(self) -> Result<Plan> {
        let mut planner = self.planner();
        let settings = planner.settings;
        let budgeted = planner.candidate(settings);
        if let Some(most) = settings.max_elements.filter(|_| budgeted.sequence.peak >= cost::FORBIDDEN) {
            return Err(Error::rejected(format!("no plan was found whose intermediates stay within {most} elements")));
        }
        let fits = budgeted.sequence.peak <= settings.budget();
        if fits && (settings.memory.is_none() || !budgeted.sequence.has_loops_slower_than(NEGLIGIBLE_DELAY_NS)) {
            return Ok(planner.finish(budgeted, settings));
        }
        let fastest = planner.candidate(settings.without_limit());
        let chosen = match settings.memory {
            _ if fits && takes_reasonable_time(&budgeted, &fastest) => budgeted,
            _ if planner.may_fit(&fastest) => fastest,
            _ if fits || planner.may_fit(&budgeted) && settings.memory.is_none() => budgeted,
            Some(limit) => return Err(planner.refusal(limit, &budgeted, &fastest, false)),
            None if settings.max_elements.is_some() => budgeted,
            // This machine cannot run it. Without loops, the step that is too large says so before it fills memory.
            None => planner.candidate(Settings { fuse: false, ..settings }),
        };
        Ok(planner.finish(chosen, settings))
    }

    /// A kind of plan that has not been `tried`, or else the error to end the run with. `failure` is the last one's.
    pub fn plan_after(self, tried: &Tried, failure: Error) -> Result<Plan> {
        let mut planner = self.planner();
        let usual = planner.settings;
        let fastest = planner.candidate(usual.without_limit());
        let is_first = tried.caution == 0.0;
        let caution = if is_first { Settings::USUAL_CAUTION } else { tried.caution * MORE_CAUTION };
        if caution <= MOST_CAUTION && usual.fuse {
            let settings = Settings { caution, ..usual };
            let budgeted = planner.candidate(settings);
            if budgeted.sequence.peak <= settings.budget() && (is_first || takes_reasonable_time(&budgeted, &fastest)) {
                return Ok(planner.finish(budgeted, settings));
            }
        }
        let Some(limit) = usual.memory else { return Err(failure) };
        if !tried.without_limit && planner.may_fit(&fastest) {
            let mut fastest = fastest;
            // The failure has shown the estimates to be too low.
            fastest.sequence.peak = fastest.sequence.peak.max(usual.capacity());
            return Ok(planner.finish(fastest, usual));
        }
        let smallest = planner.candidate(usual);
        Err(planner.refusal(limit, &smallest, &fastest, true).with(|message| message.note(failure.message())))
    }
}

impl Planner<'_> {
    fn candidate(&mut self, settings: Settings) -> Candidate {
        Passes { inputs: self.inputs, settings }.best(self.graph, &mut self.samples)
    }

    fn may_fit(&self, Candidate { graph, estimates, reliable, sequence, .. }: &Candidate) -> bool {
        sequence.peak < cost::FORBIDDEN
            && lower_bound::bytes(graph, estimates, reliable, &sequence.stages) <= self.settings.capacity()
    }

    fn finish(&self, candidate: Candidate, settings: Settings) -> Plan {
        let Candidate { graph, estimates, sequence, is_rewritten, .. } = candidate;
        tracing::debug!(stages = sequence.stages.len(), peak_bytes = sequence.peak, "planned");
        let written = is_rewritten.then(|| self.graph.clone());
        Plan::from_parts(checksum(self.graph), graph, written, estimates, sequence, settings)
    }

    fn refusal(&mut self, limit: u64, smallest: &Candidate, fastest: &Candidate, has_run: bool) -> Error {
        let settings = self.settings;
        let sufficient = advice::sufficient_limit(settings, smallest, fastest, &mut |other| self.candidate(other));
        // What is left of a run knows nothing of the inputs that are done with, which took less than the limit. And
        // if the estimates fit the limit that failed, they are too low.
        let whole_run = |rest: u64| advice::round_up(rest.max(limit) as f64 + limit as f64);
        let advised = sufficient.map(|bytes| if has_run { whole_run(bytes) } else { bytes });
        let advised = advised.map(|bytes| bytes.max(advice::round_up(self.least_advice as f64)));
        advice::refusal(settings, limit, smallest, advised)
    }
}

impl Plan {
    /// The same steps under another memory limit, unless they are sure to pass it.
    #[doc(hidden)]
    pub fn within(&self, limit: u64, peers: usize) -> Result<Self> {
        let Steps { graph, estimates, stages, settings, .. } = &*self.0;
        let settings = Settings { memory: Some(limit), peers, ..*settings };
        let reliable = sampling::reliable_for_any_inputs(graph, estimates);
        if lower_bound::bytes(graph, estimates, &reliable, stages) > settings.capacity() {
            let (peak, limit) = (HumanBytes(self.peak_bytes()), HumanBytes(limit));
            let message = format!("this plan's tensors take {peak}, too much for a limit of {limit}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        Ok(Self(Arc::new(Steps { settings, ..(*self.0).clone() })))
    }
}
