//! Picks an algorithm and a segment size for a call: the measured best if there is a tuning, and else the predicted best.
//!
//! Each rank decides alone and all must agree, so nothing here may depend on the rank, or on an argument that ranks may give
//! differently.

use goalc_base::{Error, Result};
use goalc_schedule::ir::Slot;
use goalc_schedule::lang::{Template, library};

use super::choice::Choice;
use super::cost::{self, StatedCost};
use super::key::Key;
use super::tuning::Tuning;
use crate::communicator::Communicator;

pub fn choose(communicator: &Communicator, tuning: &Tuning, key: &Key) -> Result<Choice> {
    let mut candidates = candidates(communicator, key)?;
    if let Some(choice) = measured(communicator, tuning, key, &candidates) {
        return Ok(choice);
    }
    Ok(candidates.swap_remove(0))
}

pub fn has_measurement(communicator: &Communicator, tuning: &Tuning, key: &Key) -> bool {
    tuning.nearest(communicator.hosts(), key.shape.collective, count_bytes(communicator, key)).is_some()
}

/// What the tuning says of this call, if it names one of the candidates.
fn measured(communicator: &Communicator, tuning: &Tuning, key: &Key, candidates: &[Choice]) -> Option<Choice> {
    let choice = tuning.nearest(communicator.hosts(), key.shape.collective, count_bytes(communicator, key))?;
    candidates.iter().any(|candidate| candidate.algorithm == choice.algorithm).then(|| choice.clone())
}

/// Every algorithm in the collective's folder of the library that can run this call, with each segment size that is worth
/// trying. The one predicted to be fastest comes first.
pub fn candidates(communicator: &Communicator, key: &Key) -> Result<Vec<Choice>> {
    key.validate(communicator)?;
    let folder = format!("{}{}/", key.shape.collective, if key.has_equal_counts() { "" } else { "v" });
    let hosts = communicator.hosts();
    let job_is_hierarchical = 1 < hosts.num_hosts() && hosts.num_hosts() < hosts.num_ranks();
    let needs_rank_order = key.takes(Slot::Op) && !key.shape.commutes;
    let instance = key.instance(communicator);

    let mut timed: Vec<(f64, Choice)> = Vec::new();
    for (position, (name, _)) in library().enumerate().filter(|(_, (name, _))| name.starts_with(&folder)) {
        let template = Template::from_library(name)?;
        let is_hierarchical = cost::is_hierarchical(position, &template)?;
        if is_hierarchical && !job_is_hierarchical {
            continue;
        }
        let cost = StatedCost::read(&template, &instance, key, is_hierarchical)?;
        if needs_rank_order && !cost.keeps_rank_order {
            continue;
        }
        if key.is_alltoallv() {
            // Each rank knows only its own counts, so they would not agree on a choice by cost.
            let segment =
                (hosts.num_hosts() > 1).then(|| cost::largest_eager_segment(&communicator.uniform_machine().network));
            timed.push((0.0, Choice::new(name, segment)));
        } else {
            for segment in cost.segments(communicator) {
                timed.push((cost.time(communicator, segment), Choice::new(name, segment)));
            }
        }
    }
    if timed.is_empty() {
        return Err(Error::usage(format!("the library has no schedule in `{folder}` for this call")));
    }
    timed.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    Ok(timed.into_iter().map(|(_, choice)| choice).collect())
}

/// The bytes in MPI's count.
fn count_bytes(communicator: &Communicator, key: &Key) -> u64 {
    (key.count(communicator) * key.shape.element.size()) as u64
}
