//! The graph in which trees are grown: the pairs of ranks that may exchange messages, each with its fixed route.
//!
//! MPI cannot choose a path through switches, so switches appear only in the routes. A pair whose best routes all pass
//! through other ranks is left out, as those ranks can do at least as well by forwarding.

use std::collections::VecDeque;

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
    /// All pairs or, where a rank has very many equal partners, a sample.
    pub fn new(topology: &Topology) -> Self {
        let ranks = topology.num_ranks() as u32;
        let mut is_sampled = false;
        let mut partners = Vec::new();
        for rank in 0..ranks {
            let mut kept = Vec::new();
            for (distance, equals) in partners_by_distance(topology, rank) {
                let is_whole = equals.len() <= MAX_EQUAL_PARTNERS || distance.links == 1;
                let is_kept = |&(_, place): &(u32, usize)| is_whole || place.is_power_of_two();
                kept.extend(equals.into_iter().zip(1..).filter(is_kept).map(|(other, _)| other));
                is_sampled |= !is_whole;
            }
            partners.push(kept);
        }
        // A sample might not be connected, and a ring makes sure that it is.
        for (partners, next) in partners.iter_mut().zip((1..ranks).chain([0])) {
            if is_sampled && !partners.contains(&next) {
                partners.push(next);
            }
        }
        Self::between(topology, &partners)
    }

    /// Beside its direct links, each rank has one partner at each distance, chosen so that ranks receive equally.
    ///
    /// Fair sharing leaves links idle whenever the pairs that are active do not match up senders with receivers. With
    /// these pairs they always do. There are none if they would not connect the ranks.
    pub fn matched(topology: &Topology) -> Option<Self> {
        let mut senders: Vec<Vec<Distance>> = vec![Vec::new(); topology.num_ranks()];
        let mut partners = vec![Vec::new(); topology.num_ranks()];
        for (kept, rank) in partners.iter_mut().zip(0..) {
            for (distance, equals) in partners_by_distance(topology, rank) {
                let taken = |&other: &u32| senders[other as usize].iter().filter(|&&known| known == distance).count();
                if distance.links == 1 {
                    kept.extend(equals);
                } else if let Some(least_taken) = equals.into_iter().min_by_key(taken) {
                    senders[least_taken as usize].push(distance);
                    kept.push(least_taken);
                }
            }
        }
        let pairs = Self::between(topology, &partners);
        let spans = |direction| !pairs.depths(0, direction).contains(&u32::MAX);
        (spans(Direction::Outward) && spans(Direction::Inward)).then_some(pairs)
    }

    /// `partners` has the ranks to which each rank sends.
    fn between(topology: &Topology, partners: &[Vec<u32>]) -> Self {
        let ranks = topology.num_ranks();
        let mut router = Router::new(topology);
        let mut pairs = Self {
            topology: topology.clone(),
            all: Vec::new(),
            sending: vec![Vec::new(); ranks],
            receiving: vec![Vec::new(); ranks],
        };
        for (partners, from) in partners.iter().zip(0..) {
            for &to in partners {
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

    /// The fewest steps between the root and each rank, or `u32::MAX` if there is no way.
    pub fn depths(&self, root: u32, direction: Direction) -> Vec<u32> {
        let mut depths = vec![u32::MAX; self.num_ranks()];
        depths[root as usize] = 0;
        let mut queue = VecDeque::from([root]);
        while let Some(rank) = queue.pop_front() {
            for &pair in self.to_children(rank, direction) {
                let (_, child) = self.parent_and_child(pair, direction);
                if depths[child as usize] == u32::MAX {
                    depths[child as usize] = depths[rank as usize] + 1;
                    queue.push_back(child);
                }
            }
        }
        depths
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

/// The ranks to which one of `rank`'s best routes leads through switches alone, the nearest group first.
fn partners_by_distance(topology: &Topology, rank: u32) -> Vec<(Distance, Vec<u32>)> {
    let ranks = topology.num_ranks() as u32;
    let best = topology.distances(rank, |_| true);
    let through_switches = topology.distances(rank, |vertex| !topology.is_rank(vertex));
    let distance = |other: u32| -> Distance { best[other as usize] };
    let following = (1..ranks).map(|offset| (rank + offset) % ranks);
    let mut all: Vec<u32> = following.filter(|&other| through_switches[other as usize] == distance(other)).collect();
    all.sort_by(|&a, &b| distance(a).compare(&distance(b)));
    let groups = all.chunk_by(|&a, &b| distance(a) == distance(b));
    groups.map(|equals| (distance(equals[0]), equals.to_vec())).collect()
}
