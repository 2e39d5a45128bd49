//! Plans for exchanges along the edges of a graph, as in MPI's neighbourhood collectives, and for single messages.

use goalc_base::Result;
use goalc_schedule::ir::{Builder, ElementType, Layout, Role, Schedule};
use goalc_schedule::passes::{self, Pass};

use super::choice::SMALLEST_SEGMENT;
use super::strided;
use crate::communicator::Communicator;
use crate::plan::Plan;

/// The ranks that one rank sends to and receives from. The edges between one pair match in the order of the lists.
#[doc(hidden)]
#[derive(Debug, Clone, Default)]
pub struct Edges {
    pub destinations: Vec<usize>,
    pub sources: Vec<usize>,
}

/// Block i of `src` goes to the i-th destination, and block i of `dst` comes from the i-th source.
fn exchange(mut builder: Builder, edges_of: &[(usize, &Edges)], block_bytes: usize) -> Result<Schedule> {
    let block = block_bytes as u64;
    let edges = |rank| &edges_of[edges_of.partition_point(|&(other, _)| other < rank)].1;
    let src = builder.buffer("src", Role::In, ElementType::U8, |rank| edges(rank).destinations.len() as u64 * block);
    let dst = builder.buffer("dst", Role::Out, ElementType::U8, |rank| edges(rank).sources.len() as u64 * block);
    for &(rank, Edges { destinations, sources }) in edges_of {
        for (&peer, index) in destinations.iter().zip(0..) {
            builder.send(rank, src.region(index * block..(index + 1) * block), peer, 0);
        }
        for (&peer, index) in sources.iter().zip(0..) {
            builder.recv(rank, dst.region(index * block..(index + 1) * block), peer, 0);
        }
    }
    builder.finish()
}

impl Communicator {
    /// This rank's part of an exchange of equal blocks, with one message for each of its edges.
    #[doc(hidden)]
    pub fn direct_exchange(&self, edges: &Edges, block_bytes: usize) -> Result<Schedule> {
        exchange(Builder::for_rank(self.rank(), self.size()), &[(self.rank(), edges)], block_bytes)
    }

    /// The same from the edges of all ranks. The messages between two hosts travel as one where that simulates better.
    #[doc(hidden)]
    pub fn aggregated_exchange(&self, all: &[Edges], block_bytes: usize) -> Result<Schedule> {
        let whole = exchange(Builder::new(self.size()), &Vec::from_iter(all.iter().enumerate()), block_bytes)?;
        self.own_part(&passes::optimize(&whole, self.machine(), &[Pass::Merge, Pass::Leaders])?.0)
    }

    /// A plan that sends its one buffer to a peer, or receives it. With a layout, the bytes lie at its addresses.
    #[doc(hidden)]
    pub fn message_plan(&self, is_send: bool, peer: usize, bytes: usize, layout: Option<Layout>) -> Result<Plan> {
        let (rank, mut builder) = (self.rank(), Builder::for_rank(self.rank(), self.size()));
        let role = if is_send { Role::In } else { Role::Out };
        let data = builder.buffer("data", role, ElementType::U8, |_| bytes as u64).region(0..bytes as u64);
        let _ = if is_send { builder.send(rank, data, peer, 0) } else { builder.recv(rank, data, peer, 0) };
        let mut part = builder.finish()?;
        if self.hosts().host(peer) != self.hosts().host(rank) {
            passes::cut(&mut part, self.uniform_machine().network.eager_limit.max(SMALLEST_SEGMENT))?;
        }
        self.trust(if layout.is_some() { strided::lay_out(&part, &[layout])? } else { part })
    }
}
