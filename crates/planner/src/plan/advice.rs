//! The refusal of a memory limit, and the search for a limit to advise instead.

use goalc_base::{Error, ErrorKind};
use indicatif::HumanBytes;

use super::cost;
use super::passes::Candidate;
use super::settings::Settings;
use crate::ir::graph::NodeId;

/// A plan under a limit takes a reasonable time if that is at most this many times the time without one, ...
const REASONABLE_SLOWDOWN: f64 = 3.0;
/// ... and this many nanoseconds more.
pub(super) const NEGLIGIBLE_DELAY_NS: f64 = 1e9;
/// Advice on more than so many bytes of tensors is raised by this factor, for the error of samples.
const MARGIN_FROM_BYTES: f64 = 32e6;
const MARGIN: f64 = 1.15;
/// Each try is a run of the planner. The first ones go up from the smallest plan by these factors.
const FIRST_TRIES: [f64; 3] = [1.0, 1.1, 1.25];
/// The others bisect what is left up to the fastest plan.
const BISECTIONS: usize = 5;
/// Units, with the power of two of their bytes.
const UNITS: [(&str, u32); 4] = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
/// A limit is rounded up in the largest unit of which it has at least this many.
const FEWEST_UNITS: u64 = 10;

pub(super) fn takes_reasonable_time(candidate: &Candidate, fastest: &Candidate) -> bool {
    candidate.sequence.nanoseconds() <= REASONABLE_SLOWDOWN * fastest.sequence.nanoseconds() + NEGLIGIBLE_DELAY_NS
}

/// A small limit under which `plan` finds a candidate that fits and takes a reasonable time. `None` past 2^64 bytes.
pub(super) fn sufficient_limit(
    settings: Settings,
    smallest: &Candidate,
    fastest: &Candidate,
    plan: &mut dyn FnMut(Settings) -> Candidate,
) -> Option<u64> {
    let with_margin = |bytes: f64| if bytes > MARGIN_FROM_BYTES { MARGIN * bytes } else { bytes };
    let mut try_budget = |bytes: f64| {
        let settings = Settings { memory: Some(limit_for(settings, bytes)?), ..settings };
        let candidate = plan(settings);
        let suffices = candidate.sequence.peak <= settings.budget() && takes_reasonable_time(&candidate, fastest);
        settings.memory.filter(|_| suffices)
    };
    let mut enough = with_margin(fastest.sequence.peak);
    let least = with_margin(smallest.sequence.peak).min(enough);
    let mut too_little = least;
    for bytes in FIRST_TRIES.map(|factor| factor * least).into_iter().filter(|&bytes| bytes < enough) {
        match try_budget(bytes) {
            Some(limit) => return Some(limit),
            None => too_little = bytes,
        }
    }
    for _ in 0..BISECTIONS {
        if enough <= FIRST_TRIES[1] * too_little {
            break;
        }
        let middle = (too_little * enough).sqrt();
        if try_budget(middle).is_some() { enough = middle } else { too_little = middle }
    }
    limit_for(settings, enough)
}

/// The least round limit that leaves a budget of so many bytes.
fn limit_for(settings: Settings, bytes: f64) -> Option<u64> {
    /// Steps of 3% from the bare size pass what any limit keeps back within this many.
    const STEPS: i32 = 40;
    let mut limits = (0..STEPS).map(|step| round_up(bytes / settings.pooled() * 1.03f64.powi(step)));
    limits.find(|&limit| Settings { memory: Some(limit), ..settings }.budget() >= bytes)
}

pub(super) fn round_up(bytes: f64) -> u64 {
    let shifts = UNITS.map(|(_, shift)| shift);
    let shift = shifts.into_iter().find(|&shift| bytes >= (FEWEST_UNITS << shift) as f64).unwrap_or(shifts[3]);
    ((bytes / (1u64 << shift) as f64).ceil() as u64).saturating_mul(1 << shift)
}

/// As `--memory` reads it.
fn in_units(bytes: u64) -> String {
    let (name, shift) = UNITS.into_iter().find(|&(_, shift)| bytes.trailing_zeros() >= shift).unwrap_or(("B", 0));
    format!("{}{name}", bytes >> shift)
}

pub(super) fn refusal(settings: Settings, limit: u64, smallest: &Candidate, advised: Option<u64>) -> Error {
    let Candidate { graph, estimates, sequence, .. } = smallest;
    let bytes = |id: NodeId| cost::held(&graph[id], &estimates[id]);
    let inputs = HumanBytes(graph.ids().filter(|&id| graph[id].is_input()).map(bytes).sum::<f64>() as u64);
    let outputs = HumanBytes(graph.outputs.iter().map(|(_, output)| bytes(output.node)).sum::<f64>() as u64);
    let advice = match advised {
        Some(limit) => format!("a limit of {} would do", in_units(limit)),
        None => format!("it needs about {:.1e} bytes", sequence.peak),
    };
    let unfused = if settings.fuse { "" } else { " without fusion" };
    let ranks = settings.peers + 1;
    let each = if ranks > 1 { format!(" on each of {ranks} ranks") } else { String::new() };
    let message = format!("the program cannot run in {} of memory{each}{unfused}: {advice}", HumanBytes(limit));
    Error::new(ErrorKind::OutOfMemory, message)
        .with(|message| message.note(format!("its inputs take {inputs}, and its outputs about {outputs}")))
}
