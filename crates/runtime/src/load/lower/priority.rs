//! Orders the steps by urgency: the length of the longest path from a step to the end of the schedule.
//!
//! That is critical-path list scheduling (Adam, Chandy and Dickson, "A Comparison of List Schedules for Parallel
//! Processing Systems", 1974). Durations are in whole microseconds, roughly, which leaves near ties to program order.

use std::cmp::Reverse;

use goalc_schedule::check::{Event, Flow};
use goalc_schedule::ir::{Action, PerOp, Schedule};

use super::grouping::Group;

// These only rank the steps, so they are round numbers for a typical machine, and not the machine file's.
const MESSAGE_LATENCY_MICROSECONDS: u64 = 4;
const MESSAGE_BYTES_PER_MICROSECOND: u64 = 8 << 10;
const LOCAL_BYTES_PER_MICROSECOND: u64 = 16 << 10;
const NANOSECONDS_PER_MICROSECOND: u64 = 1 << 10;

fn duration(schedule: &Schedule, action: &Action) -> u64 {
    match action {
        Action::Send(message) | Action::Recv(message) => {
            MESSAGE_LATENCY_MICROSECONDS + schedule.message_bytes(message) / MESSAGE_BYTES_PER_MICROSECOND
        }
        Action::Exec(exec) => exec.cost.map_or(1, |nanoseconds| nanoseconds / NANOSECONDS_PER_MICROSECOND),
        Action::Calc { nanoseconds, .. } => nanoseconds / NANOSECONDS_PER_MICROSECOND,
        Action::Copy { .. } | Action::Reduce(_) => {
            action.writes().map(|region| schedule.bytes(region) / LOCAL_BYTES_PER_MICROSECOND).sum()
        }
    }
}

/// The urgency of each operation of a whole schedule, along paths that cross ranks.
pub fn urgencies(schedule: &Schedule, flow: &Flow) -> PerOp<u64> {
    // From each operation's start, and from its finish.
    let mut paths = PerOp::from_fn(schedule, |_| [0_u64; 2]);
    for &event in flow.events.iter().rev() {
        let through = |later: Event| {
            let edge = if later.is_finish { duration(schedule, &schedule.op(later.op).action) } else { 0 };
            paths[later.op][later.side()].saturating_add(edge)
        };
        paths[event.op][event.side()] = flow.after(schedule, event).map(through).max().unwrap_or(0);
    }
    PerOp::from_fn(schedule, |id| paths[id][0])
}

/// Puts the most urgent groups first. They must come in a topological order.
///
/// `global` has [`urgencies`] for this rank's operations. If it does not fit them, only paths within the rank count.
pub(super) fn sort_by_urgency(part: &Schedule, groups: &mut [Group], global: &[u64]) {
    let rank = &part.ranks[0];
    let global_urgency = |op: u32| if global.len() == rank.len() as usize { global[op as usize] } else { 0 };
    // By a group's first operation. Until the group is reached, it holds the largest urgency among its successors.
    let mut urgency = vec![0_u64; rank.len() as usize];
    for Group { ops, dependencies } in groups.iter().rev() {
        let first = ops[0];
        let local = urgency[first as usize].saturating_add(duration(part, &rank.op(first).action));
        let path = ops.iter().map(|&op| global_urgency(op)).fold(local, u64::max);
        urgency[first as usize] = path;
        for dependency in dependencies {
            let earlier = &mut urgency[dependency.op as usize];
            *earlier = path.max(*earlier);
        }
    }
    groups.sort_by_key(|group| (Reverse(urgency[group.ops[0] as usize]), group.ops[0]));
}
