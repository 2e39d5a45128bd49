//! The collectives in which each block goes from one rank straight to another, and no rank knows the others' counts.

use std::sync::Arc;

use goalc::collective::Edges;
use goalc::schedule::Collective;

use crate::buffer::Buffer;
use crate::neighbourhood::Neighbourhood;
use crate::transfer::Transfer;

/// Who sends to whom.
#[derive(Clone)]
pub enum Pattern {
    AllToAll,
    ToRoot(usize),
    FromRoot(usize),
    Neighbours(Arc<Neighbourhood>),
}

/// A call whose arguments have been read. It has one block for each edge of its pattern, in the order of the edges.
#[derive(Clone)]
pub struct Exchange {
    pub pattern: Pattern,
    pub sent: Vec<Buffer>,
    pub received: Vec<Buffer>,
    /// Whether what arrives takes the place of what is sent.
    pub is_in_place: bool,
    /// Whether the result depends on which of two edges of a grid between the same ranks matches which.
    pub depends_on_matching: bool,
}

impl Pattern {
    pub fn edges(&self, rank: usize, size: usize) -> Edges {
        let all_at = |root: usize| Vec::from_iter(0..if rank == root { size } else { 0 });
        let (destinations, sources) = match self {
            Self::AllToAll => (all_at(rank), all_at(rank)),
            &Self::ToRoot(root) => (vec![root], all_at(root)),
            &Self::FromRoot(root) => (all_at(root), vec![root]),
            Self::Neighbours(neighbourhood) => return neighbourhood.edges.clone(),
        };
        Edges { destinations, sources }
    }

    /// Tells the patterns of one process apart.
    pub fn key(&self) -> (u8, usize) {
        match self {
            Self::AllToAll => (0, 0),
            &Self::ToRoot(root) => (1, root),
            &Self::FromRoot(root) => (2, root),
            Self::Neighbours(neighbourhood) => (3, neighbourhood.number),
        }
    }
}

impl Exchange {
    /// A transfer as an exchange, unless the library has better algorithms for it than direct messages.
    pub fn of(transfer: &Transfer) -> Option<Self> {
        let &Transfer { collective, is_varying, root, is_in_place, .. } = transfer;
        let pattern = match (collective, is_varying) {
            (Collective::Gather, _) => Pattern::ToRoot(root),
            (Collective::Scatter, true) => Pattern::FromRoot(root),
            (Collective::Alltoall, true) => Pattern::AllToAll,
            _ => return None,
        };
        let [mut sent, mut received] = [transfer.sent, transfer.received]
            .map(|buffer| buffer.map_or_else(Vec::new, |buffer| buffer.each_block().collect()));
        // In place, the root sends itself nothing.
        match pattern {
            Pattern::ToRoot(_) if is_in_place => sent[0] = Buffer::empty(),
            Pattern::FromRoot(_) if is_in_place => (sent[root], received) = (Buffer::empty(), vec![Buffer::empty()]),
            _ => {}
        }
        Some(Self {
            is_in_place: is_in_place && collective == Collective::Alltoall,
            pattern,
            sent,
            received,
            depends_on_matching: false,
        })
    }
}
