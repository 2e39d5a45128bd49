//! A collective's data as equal pieces, each with the trees along which it travels.

use std::ops::Range;
use std::sync::Arc;

use super::pairs::{Direction, PairId, Pairs};
use super::request::Request;
use crate::ir::Collective;

/// The `index`th of `count` nearly equal parts of some elements.
pub(super) fn part(elements: Range<u64>, index: u32, count: u32) -> Range<u64> {
    let length = u128::from(elements.end - elements.start);
    let start_of = |index: u32| elements.start + (length * u128::from(index) / u128::from(count)) as u64;
    start_of(index)..start_of(index + 1)
}

/// A part of a block, or of the vector where the collective has no blocks.
#[derive(Debug, Clone)]
pub(super) struct Piece {
    pub root: u32,
    /// The one rank that it is for, in an alltoall. Its outward tree is then a path.
    pub target: Option<u32>,
    /// Which of [`Forest::parts`] parts it is.
    pub part: u32,
    /// The tree that reduces it to the root, and the one that then broadcasts it. In each, a rank's edge to its parent
    /// comes before those to its children. A collective may need only one.
    pub inward: Vec<PairId>,
    pub outward: Vec<PairId>,
}

impl Piece {
    pub fn tree_mut(&mut self, direction: Direction) -> &mut Vec<PairId> {
        if direction == Direction::Outward { &mut self.outward } else { &mut self.inward }
    }

    pub fn edges(&self) -> impl Iterator<Item = PairId> {
        self.inward.iter().chain(&self.outward).copied()
    }
}

/// All pieces of a collective. It does not depend on the count, or on the type of the elements.
#[derive(Debug, Clone)]
pub(super) struct Forest {
    pub pairs: Arc<Pairs>,
    /// The trees that each piece needs.
    pub directions: &'static [Direction],
    /// The pieces into which a block, or the vector, is cut.
    pub parts: u32,
    pub pieces: Vec<Piece>,
}

impl Forest {
    /// The pieces, as yet without trees.
    pub fn new(pairs: &Arc<Pairs>, request: &Request, parts: u32) -> Self {
        let ranks = pairs.num_ranks() as u32;
        let mut pieces = Vec::new();
        for part in 0..parts {
            let piece = |root, target| Piece { root, target, part, inward: Vec::new(), outward: Vec::new() };
            match request.collective {
                Collective::Bcast | Collective::Reduce => pieces.push(piece(request.root as u32, None)),
                // The roots are spread evenly over the ranks.
                Collective::Allreduce => pieces.push(piece(part * ranks / parts.min(ranks) % ranks, None)),
                Collective::Alltoall => {
                    for offset in 1..ranks {
                        pieces.extend((0..ranks).map(|root| piece(root, Some((root + offset) % ranks))));
                    }
                }
                _ => pieces.extend((0..ranks).map(|root| piece(root, None))),
            }
        }
        let directions: &[_] = match request.collective {
            Collective::Reduce | Collective::ReduceScatter => &[Direction::Inward],
            Collective::Allreduce => &[Direction::Inward, Direction::Outward],
            _ => &[Direction::Outward],
        };
        Self { pairs: pairs.clone(), directions, parts, pieces }
    }

    /// The messages that it needs if no piece is cut into segments.
    pub fn num_messages(&self) -> u64 {
        self.pieces.iter().map(|piece| (piece.inward.len() + piece.outward.len()) as u64).sum()
    }

    /// How many pieces each pair carries.
    pub fn pair_loads(&self) -> Vec<u32> {
        let mut loads = vec![0; self.pairs.all.len()];
        self.pieces.iter().flat_map(Piece::edges).for_each(|pair| loads[pair as usize] += 1);
        loads
    }

    /// Whether some link carries the messages of several pairs.
    pub fn shares_links(&self) -> bool {
        let mut is_used = vec![false; self.pairs.topology.edges().len()];
        let used_pairs = self.pairs.all.iter().zip(self.pair_loads()).filter(|&(_, load)| load > 0);
        let mut edges = used_pairs.flat_map(|(pair, _)| &pair.route.shares);
        edges.any(|&(edge, _)| std::mem::replace(&mut is_used[edge as usize], true))
    }

    /// The nanoseconds for which each edge of the topology is busy, if a piece has one byte.
    pub fn edge_times(&self) -> Vec<f64> {
        let edges = self.pairs.topology.edges();
        let mut times = vec![0.0; edges.len()];
        for (pair, load) in self.pairs.all.iter().zip(self.pair_loads()) {
            for &(edge, share) in &pair.route.shares {
                times[edge as usize] += share * f64::from(load) / edges[edge as usize].rate;
            }
        }
        times
    }

    /// The nanoseconds of the busiest link, for each byte in the collective's count.
    pub fn time_per_byte(&self) -> f64 {
        self.edge_times().into_iter().fold(0.0, f64::max) / f64::from(self.parts)
    }
}
