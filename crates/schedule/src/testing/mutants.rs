//! Random faults, with which the tests hold proofs against each other.

use fastrand::Rng;

use crate::ir::{Action, BufferId, ReduceOp, Schedule};

/// Changes one thing on one rank.
pub fn mutate(schedule: &mut Schedule, rng: &mut Rng) -> Option<()> {
    let (size, buffers) = (schedule.size, schedule.buffers.len());
    let rank = &mut schedule.ranks[rng.usize(0..size as usize)];
    let (mut ops, mut stated): (Vec<_>, Vec<_>) = (rank.ops().cloned().collect(), rank.stated().collect());
    let at = rng.usize(0..ops.len().checked_sub(1)? + 1);
    let mut chosen = rng.usize(0..ops[at].action.accesses().len().max(1)) + 1;
    let mut is_chosen = || {
        chosen = chosen.wrapping_sub(1);
        chosen == 0
    };
    match rng.usize(0..9) {
        0 if stated.is_empty() => drop(ops.remove(at)),
        0 => _ = stated.remove(rng.usize(0..stated.len())),
        1 => ops.get(at + 1).is_some().then(|| ops.swap(at, at + 1))?,
        2 if stated.is_empty() => ops.insert(at, ops[at].clone()),
        3 => ops[at].action.message_mut()?.peer = rng.u32(0..size),
        4 => ops[at].action.message_mut()?.tag ^= 1,
        5 => {
            let Action::Reduce(reduce) = &mut ops[at].action else { return None };
            if rng.bool() { std::mem::swap(&mut reduce.left, &mut reduce.right) } else { reduce.op = ReduceOp::Prod }
        }
        kind => {
            let (start, buffer) = (rng.u64(0..8), BufferId::new(rng.usize(0..buffers.checked_sub(1)? + 1)));
            ops[at].action.map_regions(|_, region| match kind {
                _ if !is_chosen() => region,
                6 => region.buffer.region(start..start + region.len()),
                7 => buffer.region(region.range()),
                _ => region.buffer.region(region.start..region.end + 1),
            });
        }
    }
    rank.rebuild(ops, stated);
    schedule.link().ok()
}
