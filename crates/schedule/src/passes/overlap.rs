//! Double buffering: scratch that is used again and again gets a second copy, so that the next transfer into it, or the
//! last one out of it, can run beside a kernel.
//!
//! The uses of a range of scratch fall into generations, between which none of it is live. The generations take the
//! copies in turn, which removes the write-after-read dependencies between neighbours. Kernels keep the order that those
//! gave them, as they may share the host's state. The copies are doubled for as long as that pays.

use goalc_base::Result;

use super::current::{Current, Proposal};
use super::scratch::{Cluster, clusters};
use crate::blocks::{BlockMap, Fallible};
use crate::ir::{Action, Ancestors, OpId, Order, Rank, Region, Schedule};

/// The most scratch that one rank may gain, in bytes. It is a small share of the memory that a core usually has.
const BUDGET_BYTES: u64 = 256 << 20;

/// The numbers of copies that are tried, the original included.
const DEPTHS: [usize; 4] = [2, 4, 8, 16];
/// The name of the buffers that hold the copies.
const COPIES: &str = "doubled";

pub(super) fn propose(current: &Current) -> Result<Option<Proposal>> {
    let (mut best, mut time) = (None, current.predicted);
    for depth in DEPTHS {
        let Some(proposal) = rotate(&current.schedule, depth)? else { break };
        let predicted = current.predict(&proposal.schedule)?;
        if !Current::is_worthwhile(predicted, time) {
            break;
        }
        (best, time) = (Some(proposal), predicted);
    }
    Ok(best)
}

/// The schedule with as many copies as are ever tried, whether or not they pay by themselves.
pub(super) fn deepest(schedule: &Schedule) -> Result<Option<Proposal>> {
    rotate(schedule, DEPTHS[DEPTHS.len() - 1])
}

/// Gives each cluster that a kernel and a message share up to `depth` copies.
pub(super) fn rotate(old: &Schedule, depth: usize) -> Result<Option<Proposal>> {
    if !old.ops().any(|(_, op)| matches!(op.action, Action::Exec(_))) {
        return Ok(None);
    }
    let mut schedule = old.clone();
    let (mut is_changed, mut most_added) = (false, 0);
    for (position, rank) in old.ranks.iter().enumerate() {
        // The copies of an earlier rotation count towards the budget.
        let earlier = old.buffer_ids().filter(|&id| old.buffer(id).name.starts_with(&format!("_{COPIES}_")));
        let mut added: u64 = earlier.map(|id| old.bytes(id.region(0..rank.length(id)))).sum();
        let mut ancestors = Ancestors::new(rank);
        for cluster in clusters(rank, &old.buffers, &old.layouts) {
            let is_used_by = |kind: fn(&Action) -> bool| cluster.users.iter().any(|&user| kind(&rank.op(user).action));
            let can_overlap =
                is_used_by(|user| matches!(user, Action::Exec(_))) && is_used_by(|user| user.message().is_some());
            if !can_overlap {
                continue;
            }
            let generations = generations(old, rank, &cluster)?;
            let copies = depth.min(generations.len());
            let bytes = old.bytes(cluster.extent).saturating_mul(copies as u64 - 1);
            if copies > 1 && bytes <= BUDGET_BYTES.saturating_sub(added) {
                added += bytes;
                is_changed = true;
                keep_order_of_kernels(rank, &cluster, &mut ancestors, &mut schedule.ranks[position]);
                for copy in 1..copies {
                    let users = Vec::from_iter(generations[copy..].iter().step_by(copies).flatten().copied());
                    rename(&mut schedule, rank.id, cluster.extent, &users);
                }
            }
        }
        most_added = most_added.max(added);
    }
    if !is_changed {
        return Ok(None);
    }
    schedule.link()?;
    let summary =
        format!("scratch rotates through more copies, in {most_added} bytes a rank of {BUDGET_BYTES} allowed");
    Ok(Some(Proposal { schedule, summary }))
}

/// States in `new` the order that `old` has between each of a cluster's kernels and the next.
fn keep_order_of_kernels(old: &Rank, cluster: &Cluster, ancestors: &mut Ancestors, new: &mut Rank) {
    let kernels = cluster.users.iter().copied().filter(|&user| matches!(old.op(user).action, Action::Exec(_)));
    for (earlier, later) in kernels.clone().zip(kernels.skip(1)) {
        ancestors.search(old, [later].into_iter());
        if ancestors.implies(earlier, Order::Requires) {
            new.order(earlier, later, Order::Requires);
        }
    }
}

/// The users in each generation of a cluster, found by a backward liveness analysis.
fn generations(schedule: &Schedule, rank: &Rank, cluster: &Cluster) -> Fallible<Vec<Vec<u32>>> {
    let layouts = &schedule.layouts;
    let is_inside = |region: &Region| layouts.overlap(layouts.hull(*region), cluster.extent);
    let (mut live, mut users, mut generations) = (BlockMap::default(), Vec::new(), Vec::new());
    for &user in cluster.users.iter().rev() {
        users.push(user);
        let action = &rank.op(user).action;
        action
            .writes()
            .filter(is_inside)
            .try_for_each(|region| layouts.for_each_set(region, |set| live.remove(&set)))?;
        action
            .reads()
            .filter(is_inside)
            .try_for_each(|region| layouts.for_each_set(region, |set| live.insert(set, ())))?;
        if live.iter().next().is_none() {
            generations.push(std::mem::take(&mut users));
        }
    }
    // Scratch starts unwritten, so nothing is live before its first user.
    generations.reverse();
    Ok(generations)
}

/// Moves what some operations name within `extent` to fresh scratch.
fn rename(schedule: &mut Schedule, rank: u32, extent: Region, users: &[u32]) {
    let copy = schedule.allocate(rank, COPIES, schedule.buffer(extent.buffer).element, extent.len());
    for &index in users {
        let mut action = schedule.op(OpId { rank, index }).action.clone();
        let layouts = &mut schedule.layouts;
        action.map_regions(|_, region| match layouts.overlap(layouts.hull(region), extent) {
            true => layouts.moved(region, extent.start, copy),
            false => region,
        });
        *schedule.action_mut(OpId { rank, index }) = action;
    }
}
