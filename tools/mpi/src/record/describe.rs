//! What a recording keeps of a collective's arguments.

use goalc::interop::recording::format::{Call, Message, Operation};
use goalc::schedule::Collective;

use crate::arguments::Caller;
use crate::buffer::Buffer;
use crate::exchange::Exchange;
use crate::job::{Counts, Job};
use crate::transfer::Transfer;

pub trait Describe {
    /// `members` are the communicator's ranks in `MPI_COMM_WORLD`.
    fn describe(&self, caller: Caller, members: &[u32]) -> Operation;
}

fn call(collective: Collective, root: usize, bytes: usize, counts: &[usize]) -> Operation {
    let counts = counts.iter().map(|&bytes| bytes as u64).collect();
    Operation::Collective(Call { collective, root: root as u32, bytes: bytes as u64, counts })
}

impl Describe for Job {
    fn describe(&self, _: Caller, _: &[u32]) -> Operation {
        let counts = if let Counts::Shared(counts) = &self.counts { &counts[..] } else { &[] };
        call(self.collective, self.root, self.bytes, counts)
    }
}

impl Describe for Transfer {
    fn describe(&self, caller: Caller, members: &[u32]) -> Operation {
        match Exchange::of(self).filter(|_| self.is_varying) {
            Some(exchange) => exchange.describe(caller, members),
            None => {
                let counts = self.received.filter(|_| self.is_varying).map(|received| received.block_sizes());
                call(self.collective, self.root, self.summary().largest, &counts.unwrap_or_default())
            }
        }
    }
}

impl Describe for Exchange {
    fn describe(&self, caller: Caller, members: &[u32]) -> Operation {
        let edges = self.pattern.edges(caller.rank, caller.size);
        let messages = |peers: &[usize], blocks: &[Buffer]| {
            let with_data = peers.iter().zip(blocks).filter(|&(&peer, block)| peer != caller.rank && block.bytes > 0);
            with_data.map(|(&peer, block)| Message { peer: members[peer], tag: 0, bytes: block.bytes as u64 }).collect()
        };
        Operation::Exchange {
            sent: messages(&edges.destinations, &self.sent),
            received: messages(&edges.sources, &self.received),
        }
    }
}
