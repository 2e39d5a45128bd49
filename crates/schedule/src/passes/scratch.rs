//! Scratch allocation: drops unused scratch, and lets values share memory.
//!
//! As in register allocation, each value takes the smallest free place that fits. A place is free only if the existing
//! dependencies already make all its users finish first, so sharing adds no waiting.

use std::collections::{BTreeMap, BTreeSet};

use goalc_base::Result;

use super::current::{Current, Proposal};
use crate::ir::{Ancestors, Buffer, BufferId, Layouts, Order, Rank, Region, Role};

/// One value: a range of scratch that overlapping regions cover, and the operations that use it.
pub(super) struct Cluster {
    pub extent: Region,
    pub users: Vec<u32>,
}

pub(super) fn propose(current: &Current) -> Result<Option<Proposal>> {
    let mut schedule = current.schedule.clone();
    let scratch: Vec<_> = schedule.buffer_ids().filter(|&id| schedule.buffer(id).role == Role::Scratch).collect();
    if scratch.is_empty() {
        return Ok(None);
    }
    for rank in &mut schedule.ranks {
        let clusters = clusters(rank, &schedule.buffers, &schedule.layouts);
        scratch.iter().for_each(|&id| rank.set_length(id, 0));
        let places = place(rank, &clusters, &schedule.buffers);
        for op in rank.graph.node_weights_mut() {
            op.action.map_regions(|_, region| {
                match places.range(..=(region.buffer, schedule.layouts.hull(region).start)).next_back() {
                    Some((&(buffer, start), &place)) if buffer == region.buffer && !region.is_empty() => {
                        schedule.layouts.moved(region, start, place)
                    }
                    _ => region,
                }
            });
        }
    }
    let (before, after) = (current.schedule.totals().scratch_bytes, schedule.totals().scratch_bytes);
    if after >= before {
        return Ok(None);
    }
    scratch.iter().for_each(|id| schedule.buffers[id.index()].row_shape.clear());
    schedule.link()?;
    Ok(Some(Proposal { schedule, summary: format!("{before} bytes of scratch become {after}") }))
}

/// A rank's clusters, in the order of their first users.
pub(super) fn clusters(rank: &Rank, buffers: &[Buffer], layouts: &Layouts) -> Vec<Cluster> {
    let uses = rank
        .ops()
        .zip(0..)
        .flat_map(|(op, index)| op.action.accesses().into_iter().map(move |access| (layouts.hull(access.1), index)));
    let mut uses: Vec<_> =
        uses.filter(|(region, _)| !region.is_empty() && buffers[region.buffer.index()].role == Role::Scratch).collect();
    uses.sort_unstable();
    let mut clusters: Vec<Cluster> = Vec::new();
    for (region, index) in uses {
        match clusters.last_mut().filter(|last| layouts.overlap(last.extent, region)) {
            Some(last) => {
                last.extent.end = last.extent.end.max(region.end);
                last.users.push(index);
            }
            None => clusters.push(Cluster { extent: region, users: vec![index] }),
        }
    }
    for cluster in &mut clusters {
        cluster.users.sort_unstable();
        cluster.users.dedup();
    }
    clusters.sort_by_key(|cluster| cluster.users[0]);
    clusters
}

/// The new place of each cluster, by its old start.
fn place(rank: &mut Rank, clusters: &[Cluster], buffers: &[Buffer]) -> BTreeMap<(BufferId, u64), Region> {
    let mut ancestors = Ancestors::new(rank);
    let element = |region: Region| buffers[region.buffer.index()].element;
    let mut places = BTreeMap::new();
    // Each place as (the last user of its latest cluster, the place, that cluster's number).
    let mut occupied: BTreeSet<(u32, Region, usize)> = BTreeSet::new();
    for (number, cluster) in clusters.iter().enumerate() {
        let is_user = |index: u32| cluster.users.binary_search(&index).is_ok();
        // The users that depend on no other user. All the rest wait for one of them.
        let entries = cluster
            .users
            .iter()
            .filter(|&&user| !rank.predecessors(user).any(|edge| edge.1 == Order::Data && is_user(edge.0)));
        let mut vacant: Option<Vec<_>> = None;
        for &entry in entries {
            ancestors.search(rank, [entry].into_iter());
            let candidates = vacant.get_or_insert_with(|| {
                let lowest = BufferId::new(0).region(0..0);
                let under = |&last: &u32| occupied.range((last, lowest, 0)..(last + 1, lowest, 0)).copied();
                ancestors.found().iter().filter(|&&last| last < cluster.users[0]).flat_map(under).collect()
            });
            candidates.retain(|&(_, place, cluster_number): &(u32, Region, usize)| {
                (place.len() >= cluster.extent.len() && element(place) == element(cluster.extent))
                    && clusters[cluster_number].users.iter().all(|&user| ancestors.implies(user, Order::Requires))
            });
            if candidates.is_empty() {
                break;
            }
        }
        let place = match vacant.unwrap_or_default().into_iter().min_by_key(|occupant| occupant.1.len()) {
            Some(occupant) => {
                occupied.remove(&occupant);
                occupant.1
            }
            None => {
                let (buffer, start) = (cluster.extent.buffer, rank.length(cluster.extent.buffer));
                rank.set_length(buffer, start + cluster.extent.len());
                buffer.region(start..start + cluster.extent.len())
            }
        };
        occupied.insert((cluster.users[cluster.users.len() - 1], place, number));
        places.insert((cluster.extent.buffer, cluster.extent.start), place);
    }
    places
}
