//! The library's schedules on reordered ranks.
//!
//! They take ranks with neighbouring numbers to be close, and a batch system often scatters them. In an order that
//! follows the wiring, a ring crosses each switch's uplink once.

use goalc_base::Result;

use super::request::Request;
use crate::ir::{Action, BufferId, Collective, Hosts, Op, Origin, Rank, Region, Role, Schedule, Slot};
use crate::lang::{Instance, Template};
use crate::model::topology::Topology;

/// The order in which a library schedule sees the ranks, and what it takes for their hosts.
#[derive(Debug, PartialEq)]
pub(super) struct Arrangement {
    /// The real rank in each place.
    pub order: Vec<u32>,
    pub hosts: Hosts,
}

impl Arrangement {
    pub fn unchanged(hosts: Hosts) -> Self {
        Self { order: (0..hosts.num_ranks() as u32).collect(), hosts }
    }

    /// A nearest-neighbour tour of the ranks. Those whose fastest links lead to one switch count as a host.
    pub fn by_wiring(topology: &Topology) -> Self {
        let order = topology.tour();
        let host = |&rank: &u32| {
            let fastest = topology.outgoing(rank).map(|(_, edge)| edge).min_by(|a, b| b.rate.total_cmp(&a.rate));
            fastest.map(|edge| edge.to).filter(|&vertex| !topology.is_rank(vertex)).unwrap_or(rank) as usize
        };
        Self { hosts: Hosts::new(order.iter().map(host)), order }
    }

    pub fn is_reordered(&self) -> bool {
        !self.order.is_sorted()
    }

    /// The parameters of the request, as the schedule sees them.
    pub fn instance(&self, request: &Request) -> Instance {
        let root = self.order.iter().position(|&rank| rank as usize == request.root).unwrap_or(0);
        Request { root, ..request.clone() }.instance().hosts(self.hosts.clone())
    }

    /// The named schedule, with its ranks and its blocks in their real places.
    pub fn instantiate(&self, name: &str, request: &Request) -> Result<Schedule> {
        let mut schedule = Template::from_library(name)?.instantiate(&self.instance(request))?;
        if !self.is_reordered() {
            return Ok(schedule);
        }
        self.move_ranks(&mut schedule);
        let claim = schedule.claim.as_mut().expect("the library's collectives make claims");
        if request.takes(Slot::Root) {
            claim.root = request.root as u32;
        }
        let (source, target) = claim.buffers.expect("these collectives have data");
        let with_blocks: &[_] = match request.collective {
            _ if request.count == 0 => &[],
            Collective::Allgather => &[target],
            Collective::ReduceScatter => &[source],
            Collective::Alltoall => &[source, target],
            _ => &[],
        };
        with_blocks.iter().for_each(|&buffer| self.move_blocks(&mut schedule, buffer, request.count));
        schedule.link()?;
        Ok(schedule)
    }

    fn move_ranks(&self, schedule: &mut Schedule) {
        for rank in &mut schedule.ranks {
            rank.id = self.order[rank.id as usize];
            for message in rank.graph.node_weights_mut().filter_map(|op| op.action.message_mut()) {
                message.peer = self.order[message.peer as usize];
            }
        }
        schedule.ranks.sort_by_key(|rank| rank.id);
    }

    /// Moves each region of `buffer` to its block's real place. A rank on which a region spans blocks, which are no
    /// longer neighbours, works in scratch memory instead and copies the blocks.
    fn move_blocks(&self, schedule: &mut Schedule, buffer: BufferId, block: u64) {
        let (role, element) = (schedule.buffer(buffer).role, schedule.buffer(buffer).element);
        let real_block = |place: u64| {
            let start = u64::from(self.order[place as usize]) * block;
            buffer.region(start..start + block)
        };
        let is_in_buffer = |region: Region| region.buffer == buffer && !region.is_empty();
        for id in 0..schedule.size {
            let mut accesses = schedule.ranks[id as usize].ops().flat_map(|op| op.action.accesses());
            let spans_blocks =
                accesses.any(|(_, region)| is_in_buffer(region) && region.start / block != (region.end - 1) / block);
            drop(accesses);
            let staging =
                spans_blocks.then(|| schedule.allocate(id, "reordered", element, block * u64::from(schedule.size)));
            let rank = &mut schedule.ranks[id as usize];
            for op in rank.graph.node_weights_mut() {
                op.action.map_regions(|_, region| match staging {
                    _ if !is_in_buffer(region) => region,
                    Some(staging) => staging.slice(region.range()),
                    None => {
                        let offset = region.start % block;
                        real_block(region.start / block).slice(offset..offset + region.len())
                    }
                });
            }
            let Some(staging) = staging else { continue };
            let copies = (0..self.order.len() as u64).map(|place| {
                let (staged, real) = (staging.slice(place * block..(place + 1) * block), real_block(place));
                let (from, to) = if role == Role::In { (real, staged) } else { (staged, real) };
                Op { action: Action::Copy { from, to }, origin: Origin { offset: 0, scope: Origin::NO_SCOPE } }
            });
            match role {
                Role::In => prepend(rank, copies.collect()),
                _ => copies.for_each(|copy| _ = rank.push(copy)),
            }
        }
    }
}

fn prepend(rank: &mut Rank, mut ops: Vec<Op>) {
    let shift = ops.len() as u32;
    let stated: Vec<_> = rank.stated().map(|(earlier, later, order)| (earlier + shift, later + shift, order)).collect();
    ops.extend(rank.ops().cloned());
    rank.rebuild(ops, stated);
}
