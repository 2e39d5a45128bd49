//! Proves that a schedule which a user has set for a collective can serve for one particular call.

use goalc_base::{Error, Result};
use goalc_schedule::check::{self, Report};
use goalc_schedule::ir::{BufferId, Schedule, Slot};
use goalc_schedule::lang::Template;

use super::key::Key;
use crate::communicator::Communicator;

/// Every rank's operations for the call. Each rank makes the whole proof, and so all come to the same verdict.
pub fn instantiate(communicator: &Communicator, template: &Template, key: &Key) -> Result<Schedule> {
    let whole = template.instantiate(&key.instance(communicator))?;
    let report = check::check(&whole)?;
    match objection(communicator, key, &whole, &report) {
        Some(cause) => {
            Err(Error::rejected(format!("{} cannot serve for {}: {cause}", template.name(), key.shape.collective)))
        }
        None => Ok(whole),
    }
}

/// Why a schedule that has passed its checks is not the collective that the call asks for.
fn objection(communicator: &Communicator, key: &Key, whole: &Schedule, report: &Report) -> Option<&'static str> {
    let shape = &key.shape;
    let Some(claim) = whole.claim.as_ref().filter(|claim| claim.collective == shape.collective) else {
        return Some("it does not say that it `implements` it");
    };
    let has_other_op = key.takes(Slot::Op) && claim.op.as_ref() != Some(&shape.op);
    let has_other_root = key.takes(Slot::Root) && claim.root as usize != shape.root;
    let is_claimed = |id| claim.buffers.is_some_and(|(source, target)| id == source || id == target);
    if has_other_op || has_other_root {
        Some("its reduction or root is not the call's; give it the parameters `op` and `root`")
    } else if !claim.buffers.is_none_or(|buffers| buffers_fit(communicator, key, whole, buffers)) {
        Some("its buffers are not of the call's length and type; give it the parameters `n` and `T`")
    } else if whole.buffer_ids().any(|id| whole.buffer(id).role.is_input() && !is_claimed(id)) {
        Some("it has an input that the collective does not have")
    } else if !shape.commutes && report.rank_order == Some(false) {
        Some("the reduction does not commute, and operands do not combine in rank order")
    } else if report.same_bits == Some(false) {
        Some("its ranks can get different bits")
    } else {
        None
    }
}

fn buffers_fit(
    communicator: &Communicator,
    key: &Key,
    whole: &Schedule,
    (source, target): (BufferId, BufferId),
) -> bool {
    let extents = key.extents(communicator);
    let source_used = extents.source.len() as u64;
    let target_used = extents.target.len() as u64;
    let length = |id| whole.ranks[communicator.rank()].length(id);
    // A buffer that this rank does not use may have any length.
    let fits = |id, used| used == 0 || length(id) == used;
    let has_lengths = if source == target {
        length(source) == source_used.max(target_used)
    } else {
        fits(source, source_used) && fits(target, target_used)
    };
    has_lengths && whole.buffer(source).element == key.shape.element
}
