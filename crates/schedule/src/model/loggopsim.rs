//! LogGOPSim's times, for comparing with results that were published with it.

use goalc_base::diagnostic::Diagnostic;
use goalc_base::{Error, Result};

use super::simulate::ensure_time_fits;
use super::{LogGops, Span, Timeline};
use crate::check::{Flow, check_ranks};
use crate::ir::{Action, OpId, PerOp, Schedule};
use crate::loggops::{FinalState, Observation, Stage, local_duration};

impl LogGops {
    /// The time at which LogGOPSim has each rank finish, in nanoseconds. Copies and reductions take no time.
    ///
    /// Unmatched messages and operations that never run are errors, with one exception that earns a warning:
    /// LogGOPSim never completes a large send that meets a small receive late, and drops what waits for it.
    pub fn simulate(self, schedule: &Schedule) -> Result<Vec<u64>> {
        self.replay(schedule, &mut |_| {})
    }

    /// Like [`simulate`](Self::simulate), but keeps the times of every operation.
    pub fn timeline(self, schedule: &Schedule) -> Result<Timeline> {
        let mut spans = PerOp::from_fn(schedule, |_| Span::default());
        let mut partners = PerOp::from_fn(schedule, |id| id);
        let mut arrivals = PerOp::from_fn(schedule, |_| 0.0_f64);
        let per_rank = self.replay(schedule, &mut |observation| match observation {
            Observation::Ran { op, start, finish } => {
                spans[op] = Span { start: start as f64, finish: start.max(finish) as f64 }
            }
            Observation::Arrived { send, finish } => arrivals[send] = finish as f64,
            Observation::Matched { send, recv } => {
                (partners[send], partners[recv]) = (recv, send);
                spans[recv].finish = arrivals[send].max(spans[recv].start);
            }
        })?;
        Ok(Timeline { spans, partners, per_rank })
    }

    fn replay(self, schedule: &Schedule, observe: &mut dyn FnMut(Observation)) -> Result<Vec<u64>> {
        if !schedule.is_whole() {
            return Err(Error::usage("only a whole schedule can be simulated, and this is one rank's part"));
        }
        if !schedule.buffers.is_empty() {
            check_ranks(schedule)?;
            Flow::new(schedule)?;
        }
        let each_end = [self.latency, self.overhead, self.gap].map(|time| time as f64).iter().sum::<f64>();
        let per_byte = self.gap_per_byte as f64 + self.overhead_per_byte as f64;
        let longest = |action: &Action| match action.message() {
            Some(message) => each_end + per_byte * schedule.message_bytes(message) as f64,
            None => local_duration(action) as f64,
        };
        ensure_time_fits(schedule.ops().map(|(_, op)| longest(&op.action)).sum())?;
        let FinalState { per_rank, stages } = self.run_events(schedule, observe);
        if stages.iter().any(|&stage| stage != Stage::Done) {
            let mut stages = stages.into_iter();
            explain_unfinished(schedule, PerOp::from_fn(schedule, |_| stages.next().unwrap_or(Stage::Done)))?;
        }
        Ok(per_rank)
    }
}

/// Explains the operations that did not finish.
fn explain_unfinished(schedule: &Schedule, mut stages: PerOp<Stage>) -> Result<()> {
    let blame = |message: String, id: OpId| schedule.blame(Diagnostic::new(message), id.rank, schedule.op(id), "");
    let ids = || schedule.ops().map(|(id, _)| id);
    let mut dropped: Vec<_> = ids().filter(|&id| stages[id] == Stage::Unacknowledged).collect();
    let (unacknowledged, mut next) = (dropped.len(), 0);
    while let Some(&id) = dropped.get(next) {
        next += 1;
        for (index, _) in schedule.ranks[id.rank as usize].successors(id.index) {
            if stages[OpId { index, ..id }] == Stage::Blocked {
                stages[OpId { index, ..id }] = Stage::Unacknowledged;
                dropped.push(OpId { index, ..id });
            }
        }
    }
    let stranded = || ids().filter(|&id| !matches!(stages[id], Stage::Done | Stage::Unacknowledged));
    if let Some(id) = stranded().min_by_key(|&id| stages[id] == Stage::Blocked) {
        let cause = match (stages[id], &schedule.op(id).action) {
            (Stage::Blocked, _) => "this one waits for a cycle of dependencies",
            (_, Action::Recv(_)) => "no message comes for this receive",
            _ => "no receive takes this message",
        };
        let diagnostic = blame(format!("the simulation strands {} of the operations: {cause}", stranded().count()), id);
        return Err(diagnostic.note("`goalc check` explains unmatched messages and deadlocks").into());
    }
    let message = format!(
        "LogGOPSim never completes this send, as its receive is late and smaller; the times omit {} waiting operations",
        dropped.len() - unacknowledged
    );
    dropped.first().iter().for_each(|&&id| tracing::warn!("{}", blame(message.clone(), id)));
    Ok(())
}
