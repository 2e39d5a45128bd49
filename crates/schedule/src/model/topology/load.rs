//! How many bytes a schedule puts on each link. Routes are fixed, so this needs no simulation.

use std::collections::BTreeMap;

use goalc_base::Result;
use serde::Serialize;

use super::graph::{Link, Topology};
use super::routes::Router;
use crate::ir::{Action, Schedule};

/// What one direction of a link carries.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Load {
    /// The direction, as a one-way link.
    #[serde(flatten)]
    pub link: Link,
    /// Its bytes. A message that has several routes counts in part.
    pub bytes: f64,
    /// The nanoseconds that they take at its full rate. The schedule cannot finish sooner.
    pub busy: f64,
}

impl Topology {
    /// The load of each direction of each link, the busiest first.
    pub fn loads(&self, schedule: &Schedule) -> Result<Vec<Load>> {
        self.ensure_ranks(schedule.num_ranks())?;
        let load = |(edge, bytes)| Load { link: self.link_of(edge), bytes, busy: bytes / edge.rate };
        let mut loads: Vec<_> = self.edges().iter().zip(self.bytes_on_edges(schedule)).map(load).collect();
        loads.sort_by(|a, b| b.busy.total_cmp(&a.busy));
        Ok(loads)
    }

    /// The schedule must have this topology's ranks.
    pub(crate) fn bytes_on_edges(&self, schedule: &Schedule) -> Vec<f64> {
        let mut router = Router::new(self);
        let mut on_edges = vec![0.0; self.edges().len()];
        for rank in &schedule.ranks {
            let mut to_peers = BTreeMap::<u32, f64>::new();
            for op in rank.ops() {
                if let Action::Send(message) = &op.action {
                    *to_peers.entry(message.peer).or_default() += schedule.message_bytes(message) as f64;
                }
            }
            for (&peer, bytes) in to_peers.range(..schedule.size) {
                for (edge, share) in router.route(rank.id, peer).shares {
                    on_edges[edge as usize] += share * bytes;
                }
            }
        }
        on_edges
    }
}
