//! Passes for a schedule that may run only once, and so cannot repay a long search.
//!
//! [`reroute`] needs the whole schedule, and simulates a few candidates. [`overlap_and_cut`] and [`pace`] need only one
//! rank's part, so their time does not grow with the number of ranks.

use goalc_base::Result;

use super::current::{Current, Proposal};
pub use super::pace::{Groups, pace};
use super::{Outcome, Pass, merge, overlap, pipeline, relay};
use crate::check::Flow;
use crate::ir::Schedule;
use crate::model::Machine;

/// Candidates are judged with their largest message in so many segments, which shows what a chain gains.
const SEGMENTS_OF_ESTIMATE: u64 = 16;

/// Applies `relay` and `merge`, and proves their results. None if neither changes anything.
pub fn reroute(whole: &Schedule, machine: &Machine) -> Result<Option<Schedule>> {
    let messages = whole.ops().filter_map(|(_, op)| op.action.message());
    let largest = messages.map(|message| whole.message_bytes(message)).max().unwrap_or(0);
    let segment = (largest / SEGMENTS_OF_ESTIMATE).max(machine.network.eager_limit);
    let (mut current, mut is_changed) = (Current::new(whole.clone(), Flow::new(whole)?, machine), false);
    if let Some(Proposal { schedule, .. }) = relay::propose_at(&current, segment)? {
        is_changed |= current.validate_and_keep(Pass::Relay, schedule)? == Outcome::Fired;
    }
    if let Some(Proposal { schedule, .. }) = merge::propose(&current)? {
        is_changed |= current.validate_and_keep(Pass::Merge, schedule)? == Outcome::Fired;
    }
    Ok(is_changed.then_some(current.schedule))
}

/// Gives scratch up to `copies` copies as `overlap` does, and cuts messages as `pipeline` does. Both only let
/// operations start sooner, and both ends of a message cut it alike, so ranks need not see each other's parts.
pub fn overlap_and_cut(mut part: Schedule, copies: usize, segment: Option<u64>) -> Result<Schedule> {
    if let Some(Proposal { schedule, .. }) = overlap::rotate(&part, copies)? {
        part = schedule;
    }
    segment.into_iter().try_for_each(|segment| pipeline::cut(&mut part, segment.max(pipeline::SMALLEST_SEGMENT)))?;
    Ok(part)
}
