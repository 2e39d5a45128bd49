//! A call without its data: all that its plan depends on, and so the key under which that is cached.
//!
//! This is also where MPI's rules live for what each collective's buffers hold, in place and not.

use std::ops::Range;

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Collective, ElementType, Layout, ReduceOp, Slot};
use goalc_schedule::lang::Instance;

use crate::communicator::Communicator;

/// The part of a key that has a fixed size.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Shape {
    pub collective: Collective,
    pub element: ElementType,
    /// The data is then in the target, and the source is empty.
    pub is_in_place: bool,
    pub commutes: bool,
    pub root: usize,
    pub source_len: usize,
    pub target_len: usize,
    pub op: ReduceOp,
}

#[derive(Debug, Clone)]
pub struct Key {
    pub shape: Shape,
    /// The length of each rank's block or, for alltoall, of what this rank sends to each. Empty if all are equal.
    pub counts: Vec<usize>,
    /// For an alltoall with unequal counts, what this rank receives from each.
    pub receive_counts: Vec<usize>,
    /// Where the elements of the source and of the target lie, if either is strided.
    pub layouts: Option<Box<[Option<Layout>; 2]>>,
}

/// The elements of the source and of the target that a rank uses.
pub struct Extents {
    pub source: Range<usize>,
    pub target: Range<usize>,
}

impl Key {
    /// Whether the collective has such an argument.
    pub fn takes(&self, slot: Slot) -> bool {
        let (_, slots, _) = self.shape.collective.signature();
        slots.contains(&slot)
    }

    pub fn has_equal_counts(&self) -> bool {
        self.counts.is_empty()
    }

    /// Whether it is MPI's `Alltoallv`, the one call whose counts differ from rank to rank.
    pub fn is_alltoallv(&self) -> bool {
        self.shape.collective == Collective::Alltoall && !self.has_equal_counts()
    }

    /// MPI's count, which is the same on every rank. Where counts are unequal, the largest stands for it.
    pub fn count(&self, communicator: &Communicator) -> usize {
        let Shape { collective, is_in_place, root, source_len, target_len, .. } = self.shape;
        let block_of_target = target_len / communicator.size();
        match collective {
            _ if self.is_alltoallv() => 0,
            _ if !self.has_equal_counts() => self.counts.iter().copied().max().unwrap_or(0),
            Collective::Alltoall | Collective::Allgather => block_of_target,
            Collective::Gather | Collective::Scatter if is_in_place && communicator.rank() == root => block_of_target,
            Collective::ReduceScatter if is_in_place => block_of_target,
            Collective::Scatter | Collective::ReduceScatter => target_len,
            _ if is_in_place => target_len,
            _ => source_len,
        }
    }

    /// In place, both lie in the one buffer.
    pub fn extents(&self, communicator: &Communicator) -> Extents {
        let Shape { collective, is_in_place, root, target_len, .. } = self.shape;
        let rank = communicator.rank();
        let count = self.count(communicator);
        let block_start = |block: usize| {
            if self.has_equal_counts() { block.saturating_mul(count) } else { total(&self.counts[..block]) }
        };
        let all_blocks = 0..block_start(communicator.size());
        let own_block_among_all = block_start(rank)..block_start(rank + 1);
        let own_block_alone = 0..own_block_among_all.len();
        let holds_all_blocks = is_in_place && (rank == root || collective == Collective::Allgather);
        let own_block = if holds_all_blocks { own_block_among_all } else { own_block_alone.clone() };
        let at_root = |extent| if rank == root { extent } else { 0..0 };
        let (source, target) = match collective {
            Collective::Barrier => (0..0, 0..0),
            Collective::Reduce => (0..count, at_root(0..count)),
            Collective::Exscan if rank == 0 && target_len < count => (0..count, 0..0),
            Collective::Gather => (own_block, at_root(all_blocks)),
            Collective::Allgather => (own_block, all_blocks),
            Collective::Scatter => (at_root(all_blocks), own_block),
            Collective::ReduceScatter => (all_blocks, own_block_alone),
            Collective::Alltoall if self.is_alltoallv() => (all_blocks, 0..total(&self.receive_counts)),
            Collective::Alltoall => (all_blocks.clone(), all_blocks),
            _ => (0..count, 0..count),
        };
        Extents { source, target }
    }

    /// The parameters that are offered to the library's schedules, and to users' own.
    pub fn instance(&self, communicator: &Communicator) -> Instance {
        let instance = Instance::new()
            .hosts(communicator.hosts().clone())
            .offer("T", self.shape.element)
            .offer("op", self.shape.op.clone())
            .offer("n", self.count(communicator))
            .offer("root", self.shape.root);
        if self.has_equal_counts() {
            instance
        } else if self.is_alltoallv() {
            instance.offer("send_counts", &self.counts[..]).offer("recv_counts", &self.receive_counts[..])
        } else {
            instance.offer("counts", &self.counts[..])
        }
    }

    /// Refuses a call whose arguments do not fit together.
    pub fn validate(&self, communicator: &Communicator) -> Result<()> {
        match self.wrong_argument(communicator.size()).or_else(|| self.wrong_length(communicator)) {
            Some(cause) => {
                Err(Error::usage(format!("{} on rank {}: {cause}", self.shape.collective, communicator.rank())))
            }
            None => Ok(()),
        }
    }

    fn wrong_argument(&self, size: usize) -> Option<String> {
        let Shape { collective, element, is_in_place, root, ref op, .. } = self.shape;
        let (_, _, lists) = collective.signature();
        let list_lengths = [self.counts.len(), self.receive_counts.len()];
        let full_lengths = [0, 1].map(|list| if list < lists { size } else { 0 });
        if root >= size {
            Some(format!("there is no rank {root} among {size} to be the root"))
        } else if self.takes(Slot::Op) && !op.accepts(element) {
            Some(format!("`{op}` is not defined for {element}"))
        } else if collective == Collective::Bcast && !is_in_place {
            Some("it has one buffer, so use `Call::in_place`".to_owned())
        } else if list_lengths != [0, 0] && list_lengths != full_lengths {
            Some(format!("it takes {lists} lists of {size} counts"))
        } else {
            None
        }
    }

    fn wrong_length(&self, communicator: &Communicator) -> Option<String> {
        let Shape { collective, is_in_place, root, source_len, target_len, .. } = self.shape;
        let Extents { source, target } = self.extents(communicator);
        let compare = |buffer: &str, length: usize, needed: usize| {
            (length != needed).then(|| format!("{buffer} has {length} elements, where {needed} are needed"))
        };
        if is_in_place {
            return compare("the buffer", target_len, source.end.max(target.end));
        }
        // Away from the root, MPI ignores the source of a scatter, and the target of a gather or a reduction.
        let is_off_root = self.takes(Slot::Root) && communicator.rank() != root;
        let is_scatter = collective == Collective::Scatter;
        let wrong_source = compare("src", source_len, source.end).filter(|_| !(is_off_root && is_scatter));
        let wrong_target = compare("dst", target_len, target.end).filter(|_| !is_off_root || is_scatter);
        wrong_source.or(wrong_target)
    }
}

/// A sum that is too large for any buffer saturates, and is then refused as a wrong length.
fn total(counts: &[usize]) -> usize {
    counts.iter().fold(0, |sum, &count| sum.saturating_add(count))
}
