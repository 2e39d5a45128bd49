//! The graph in which trees are grown: the pairs of ranks that may exchange messages, each with its fixed route.
//!
//! MPI cannot choose a path through switches, so switches appear only in the routes. A pair whose best routes all pass
//! through other ranks is left out, as those ranks can do at least as well by forwarding.

use crate::model::topology::{Distance, Route, Router, Topology};

/// Of the partners that a rank has at one distance, it keeps up to this many, or else a logarithmic sample.
const MAX_EQUAL_PARTNERS: usize = 64;

/// Which way data moves along a tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    /// From the root, as in a broadcast.
    Outward,
    /// To the root, as in a reduction.
    Inward,
}

impl Direction {
    /// A sender and a receiver, with the one that is nearer to the root first.
    pub fn orient(self, from: u32, to: u32) -> (u32, u32) {
        if self == Self::Outward { (from, to) } else { (to, from) }
    }

    fn reversed(self) -> Self {
        if self == Self::Outward { Self::Inward } else { Self::Outward }
    }
}

/// A position in [`Pairs::all`].
pub(super) type PairId = u32;

#[derive(Debug)]
pub(super) struct Pair {
    pub from: u32,
    pub to: u32,
    pub route: Route,
}

/// A graph in which every rank can reach every other.
#[derive(Debug)]
pub(super) struct Pairs {
    pub topology: Topology,
    pub all: Vec<Pair>,
    /// For each rank, the pairs in which it sends, and those in which it receives.
    sending: Vec<Vec<PairId>>,
    receiving: Vec<Vec<PairId>>,
}

impl Pairs {
    pub fn new(topology: &Topology) -> Self {
        let ranks = topology.num_ranks();
        let mut router = Router::new(topology);
        let mut pairs = Self {
            topology: topology.clone(),
            all: Vec::new(),
            sending: vec![Vec::new(); ranks],
            receiving: vec![Vec::new(); ranks],
        };
        let (mut partners, were_sampled): (Vec<_>, Vec<_>) =
            (0..ranks as u32).map(|rank| partners_of(topology, rank)).unzip();
        for (partners, from) in partners.iter_mut().zip(0..) {
            // A sample might not be connected, and a ring makes sure that it is.
            let next = (from + 1) % ranks as u32;
            if were_sampled.contains(&true) && !partners.contains(&next) {
                partners.push(next);
            }
            for &to in partners.iter() {
                pairs.sending[from as usize].push(pairs.all.len() as PairId);
                pairs.receiving[to as usize].push(pairs.all.len() as PairId);
                pairs.all.push(Pair { from, to, route: router.route(from, to) });
            }
        }
        pairs
    }

    pub fn num_ranks(&self) -> usize {
        self.sending.len()
    }

    pub fn get(&self, id: PairId) -> &Pair {
        &self.all[id as usize]
    }

    /// The parent and the child that a pair joins in a tree.
    pub fn parent_and_child(&self, id: PairId, direction: Direction) -> (u32, u32) {
        direction.orient(self.get(id).from, self.get(id).to)
    }

    /// The pairs in which a rank would be the parent.
    pub fn to_children(&self, rank: u32, direction: Direction) -> &[PairId] {
        if direction == Direction::Outward { &self.sending[rank as usize] } else { &self.receiving[rank as usize] }
    }

    /// The pairs in which a rank would be the child.
    pub fn to_parents(&self, rank: u32, direction: Direction) -> &[PairId] {
        self.to_children(rank, direction.reversed())
    }
}

/// The ranks to which one of `rank`'s best routes leads through switches alone, and whether some were left out.
fn partners_of(topology: &Topology, rank: u32) -> (Vec<u32>, bool) {
    let ranks = topology.num_ranks() as u32;
    let best = topology.distances(rank, |_| true);
    let through_switches = topology.distances(rank, |vertex| !topology.is_rank(vertex));
    let distance = |other: u32| -> Distance { best[other as usize] };
    let following = (1..ranks).map(|offset| (rank + offset) % ranks);
    let mut all: Vec<u32> = following.filter(|&other| through_switches[other as usize] == distance(other)).collect();
    all.sort_by(|&a, &b| distance(a).compare(&distance(b)));

    let mut kept = Vec::new();
    for equals in all.chunk_by(|&a, &b| distance(a) == distance(b)) {
        let is_whole = equals.len() <= MAX_EQUAL_PARTNERS || distance(equals[0]).links == 1;
        let is_kept = |&(_, place): &(&u32, usize)| is_whole || place.is_power_of_two();
        kept.extend(equals.iter().zip(1..).filter(is_kept).map(|(&other, _)| other));
    }
    let was_sampled = kept.len() < all.len();
    (kept, was_sampled)
}
