//! What a finishing time depends on: machines with more latency, a slow link or a slow rank, to simulate and compare.

use std::fmt;

use goalc_base::{Error, Result};

use super::machine::Machine;
use super::topology::{Link, Topology, Vertex};

/// A change to a machine. Each factor multiplies a time.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Change {
    /// Every latency.
    Latency(f64),
    /// The time for a byte on the links between two vertices of the topology. Routes may then avoid them.
    Link([Vertex; 2], f64),
    /// All work of a rank's processor, and the time for a byte on its ports and links.
    Rank(usize, f64),
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latency(factor) => write!(f, "latency x {factor}"),
            Self::Link([first, second], factor) => write!(f, "link {first} -- {second} slower x {factor}"),
            Self::Rank(rank, factor) => write!(f, "rank {rank} slower x {factor}"),
        }
    }
}

/// Keeps changed times and rates far from overflow.
const MAX_FACTOR: f64 = 1e6;

impl Change {
    /// The machine after this change, for a job of that many ranks.
    pub fn apply(&self, machine: &Machine, ranks: usize) -> Result<Machine> {
        let (Self::Latency(factor) | Self::Link(_, factor) | Self::Rank(_, factor)) = *self;
        let least = if let Self::Latency(_) = self { 0.0 } else { 1.0 / MAX_FACTOR };
        if !(least..=MAX_FACTOR).contains(&factor) {
            return Err(Error::usage(format!("{self}: the factor must be from {least} to {MAX_FACTOR}")));
        }
        let mut changed = machine.clone();
        let mut links: Vec<Link> = machine.topology.iter().flat_map(Topology::links).cloned().collect();
        match self {
            Self::Latency(_) => {
                let latencies = links.iter_mut().map(|link| &mut link.latency);
                latencies.chain([&mut changed.network.latency, &mut changed.local.latency]).for_each(|l| *l *= factor);
            }
            Self::Link([first, second], _) => {
                let joins = |link: &Link| first != second && link.touches(first) && link.touches(second);
                if !links.iter().any(joins) {
                    return Err(Error::usage(format!("the machine has no link between {first} and {second}")));
                }
                links.iter_mut().filter(|link| joins(link)).for_each(|link| link.rate /= factor);
            }
            &Self::Rank(rank, _) if rank >= ranks => {
                return Err(Error::usage(format!("there is no rank {rank} among {ranks}")));
            }
            &Self::Rank(rank, _) => {
                changed.slowdowns.resize(ranks, 1.0);
                changed.slowdowns[rank] *= factor;
                links.iter_mut().filter(|link| link.touches(&Vertex::Rank(rank))).for_each(|link| link.rate /= factor);
            }
        }
        if machine.topology.is_some() {
            changed.topology = Some(Topology::new(links)?);
        }
        Ok(changed)
    }
}
