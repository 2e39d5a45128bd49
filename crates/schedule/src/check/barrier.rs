//! The proof that no rank leaves before all have entered.

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;

use super::{Event, Flow};
use crate::ir::{Claim, PerOp, Schedule};

/// Ranks whose entry is followed through the schedule at once, one bit each.
const BATCH: u32 = u128::BITS;

pub fn prove(schedule: &Schedule, flow: &Flow, claim: &Claim) -> Result<()> {
    let numbers = PerOp::from_fn(schedule, |_| ());
    let number = |event: Event| 2 * numbers.position(event.op) as u32 + event.side() as u32;
    let links = flow
        .events
        .iter()
        .flat_map(|&event| flow.after(schedule, event).map(move |later| (number(event), number(later))));
    let links: Vec<_> = links.collect();
    let mut heard = vec![0_u128; 2 * numbers.len()];
    for first in (0..schedule.size).step_by(BATCH as usize) {
        let bit = |rank: u32| rank.checked_sub(first).and_then(|shift| 1_u128.checked_shl(shift)).unwrap_or(0);
        let events_of = |rank| numbers.positions(rank).start * 2..numbers.positions(rank).end * 2;
        (0..schedule.size).for_each(|rank| heard[events_of(rank)].fill(bit(rank)));
        links.iter().for_each(|&(earlier, later)| heard[later as usize] |= heard[earlier as usize]);
        for rank in 0..schedule.size {
            let known = heard[events_of(rank)].iter().fold(bit(rank), |all, some| all | some);
            let missed = first + known.trailing_ones();
            if missed < schedule.size.min(first + BATCH) {
                let message = format!("not a barrier: rank {rank} can leave before rank {missed} has entered");
                let rule =
                    "only a chain of receives and dependencies tells one rank of another, as a send may be buffered";
                return Err(schedule
                    .point(Diagnostic::new(message), None, claim.origin, "claimed here")
                    .note(rule)
                    .into());
            }
        }
    }
    Ok(())
}
