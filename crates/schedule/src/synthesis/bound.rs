//! Lower bounds on the time of a collective. They ignore latency and let messages take any route.
//!
//! Most are cut bounds: some bytes must leave a set of vertices, and cannot do so faster than the links that leave it
//! allow. For allgather the tightest set is found as in Zhao and Krishnamurthy, "Bandwidth Optimal Pipeline Schedule for
//! Collective Communication" (arXiv 2305.18461), with Dinkelbach's iteration in place of their bisection.

use std::fmt;

use goalc_base::Result;
use serde::Serialize;

use super::max_flow::FlowNetwork;
use super::pairs::Direction;
use super::request::Request;
use crate::ir::Collective;
use crate::model::topology::{Edge, Link, Topology};

/// The argument by which a bound holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BoundKind {
    /// The tightest cut of an allgather, reduce-scatter, broadcast or reduction. Pipelined trees approach it if they may
    /// choose their routes.
    TightestCut,
    /// For an allreduce, the whole vector crosses the slowest cut. For an alltoall, a block crosses a cut for each pair
    /// of ranks that it separates. It need not be attainable.
    Cut,
    /// The bytes that must be sent in all, over the sum of the links' rates. It need not be attainable.
    Volume,
}

impl fmt::Display for BoundKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TightestCut => "the tightest cut",
            Self::Cut => "a cut, which need not be attainable",
            Self::Volume => "the total volume, which need not be attainable",
        })
    }
}

/// A time that no schedule can beat.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Bound {
    /// Nanoseconds.
    pub time: f64,
    /// Why it holds.
    pub kind: BoundKind,
    /// The bytes that must cross the links of `cut`.
    pub bytes: f64,
    /// The links that set the bound, each in one direction.
    pub cut: Vec<Link>,
}

/// The best bound that is known for a collective on a topology.
pub fn lower_bound(request: &Request, topology: &Topology) -> Result<Bound> {
    request.validate(topology.num_ranks())?;
    if topology.num_ranks() == 1 {
        return Ok(Bound { time: 0.0, kind: BoundKind::TightestCut, bytes: 0.0, cut: Vec::new() });
    }
    let bytes = request.bytes() as f64;
    let [outward, inward] = [Direction::Outward, Direction::Inward].map(|direction| Cuts { topology, direction });
    let root = request.root as u32;
    Ok(match request.collective {
        Collective::Allgather => outward.bound_for_blocks(bytes),
        Collective::ReduceScatter => inward.bound_for_blocks(bytes),
        Collective::Bcast => outward.bound(&outward.slowest_around(root), bytes, BoundKind::TightestCut),
        Collective::Reduce => inward.bound(&inward.slowest_around(root), bytes, BoundKind::TightestCut),
        Collective::Allreduce => {
            let cuts = [outward, inward].map(|cuts| cuts.bound(&cuts.slowest_around(0), bytes, BoundKind::Cut));
            // For each element, all ranks must learn of all: 2 (p - 1) one-way messages, as in the gossip problem.
            let volume = 2.0 * (topology.num_ranks() - 1) as f64 * bytes;
            let sent = bound_over(topology, |edge| topology.is_rank(edge.from), volume, BoundKind::Volume);
            let received = bound_over(topology, |edge| topology.is_rank(edge.to), volume, BoundKind::Volume);
            largest(cuts.into_iter().chain([sent, received]))
        }
        _ => largest([outward.bound_for_pairs(bytes), inward.bound_for_pairs(bytes), alltoall_volume(topology, bytes)]),
    })
}

/// The first of those with the most time.
fn largest(bounds: impl IntoIterator<Item = Bound>) -> Bound {
    bounds.into_iter().reduce(|best, next| if next.time > best.time { next } else { best }).expect("there is a bound")
}

fn bound_over(topology: &Topology, is_crossed: impl Fn(&Edge) -> bool, bytes: f64, kind: BoundKind) -> Bound {
    let cut: Vec<_> =
        topology.edges().iter().filter(|edge| is_crossed(edge)).map(|edge| topology.link_of(edge)).collect();
    Bound { time: bytes / cut.iter().map(|link| link.rate).sum::<f64>(), kind, bytes, cut }
}

/// Each block crosses at least as many links as its shortest route has.
fn alltoall_volume(topology: &Topology, block: f64) -> Bound {
    let ranks = topology.num_ranks();
    let crossings_from = |rank| -> u64 {
        topology.distances(rank as u32, |_| true)[..ranks].iter().map(|distance| u64::from(distance.links)).sum()
    };
    bound_over(topology, |_| true, block * (0..ranks).map(crossings_from).sum::<u64>() as f64, BoundKind::Volume)
}

/// Says of each vertex whether it is in a set.
type Set = Vec<bool>;

/// The cuts of a topology, or of the topology with its edges reversed.
#[derive(Clone, Copy)]
struct Cuts<'a> {
    topology: &'a Topology,
    direction: Direction,
}

impl Cuts<'_> {
    fn ends(&self, edge: &Edge) -> (u32, u32) {
        self.direction.orient(edge.from, edge.to)
    }

    fn leaves(&self, edge: &Edge, set: &Set) -> bool {
        let (from, to) = self.ends(edge);
        set[from as usize] && !set[to as usize]
    }

    fn rate_out_of(&self, set: &Set) -> f64 {
        self.topology.edges().iter().filter(|edge| self.leaves(edge, set)).map(|edge| edge.rate).sum()
    }

    fn ranks_in(&self, set: &Set) -> f64 {
        set[..self.topology.num_ranks()].iter().filter(|&&is_member| is_member).count() as f64
    }

    fn all_but(&self, rank: u32) -> Set {
        (0..self.topology.vertices().len() as u32).map(|vertex| vertex != rank).collect()
    }

    fn bound(&self, set: &Set, bytes: f64, kind: BoundKind) -> Bound {
        bound_over(self.topology, |edge| self.leaves(edge, set), bytes, kind)
    }

    /// The graph with one more vertex, the source, and the number of the source's arc to each rank.
    fn flow_network(&self) -> (FlowNetwork, u32, Vec<usize>) {
        let source = self.topology.vertices().len() as u32;
        let mut network = FlowNetwork::new(source as usize + 1);
        for edge in self.topology.edges() {
            let (from, to) = self.ends(edge);
            network.add_arc(from, to, edge.rate);
        }
        let feeds = (0..self.topology.num_ranks() as u32).map(|rank| network.add_arc(source, rank, 0.0)).collect();
        (network, source, feeds)
    }

    /// The set with the least rate out of it that holds `root` and leaves out some rank.
    fn slowest_around(&self, root: u32) -> Set {
        let (mut network, source, feeds) = self.flow_network();
        let mut best = self.all_but(if root == 0 { 1 } else { 0 });
        network.set_capacity(feeds[root as usize], f64::INFINITY);
        for sink in (0..self.topology.num_ranks() as u32).filter(|&sink| sink != root) {
            if let Some(set) = network.cut_below(source, sink, self.rate_out_of(&best)) {
                best = set;
            }
            // No slower cut leaves this rank out, so it can join the source. That keeps later flows short.
            network.set_capacity(feeds[sink as usize], f64::INFINITY);
        }
        best
    }

    /// The set with the least rate out of it for each of its ranks, among those that leave out some rank.
    ///
    /// If a source feeds every rank at the rate y, then p y can flow to each rank exactly if no set has less than y for
    /// each of its ranks. Where the flow falls short, its minimum cut is a better set.
    fn slowest_for_each_rank(&self) -> Set {
        let (mut network, source, feeds) = self.flow_network();
        let rate_for_each = |set: &Set| self.rate_out_of(set) / self.ranks_in(set);
        let mut best = self.all_but(0);
        for sink in 0..feeds.len() {
            loop {
                let rate = rate_for_each(&best);
                feeds[sink..].iter().for_each(|&feed| network.set_capacity(feed, rate));
                match network.cut_below(source, sink as u32, rate * feeds.len() as f64) {
                    Some(set) if rate_for_each(&set) < rate => best = set,
                    _ => break,
                }
            }
            network.set_capacity(feeds[sink], f64::INFINITY);
        }
        best
    }

    /// Each rank of a set has a block that must leave it.
    fn bound_for_blocks(&self, block: f64) -> Bound {
        let set = self.slowest_for_each_rank();
        self.bound(&set, block * self.ranks_in(&set), BoundKind::TightestCut)
    }

    /// Each rank of a set has a block for each rank outside it. The tightest such cut is the sparsest cut, which is
    /// NP-hard to find, so this tries the cuts of the other collectives and a few between pairs of ranks.
    fn bound_for_pairs(&self, block: f64) -> Bound {
        let ranks = self.topology.num_ranks() as f64;
        let sets = [self.slowest_for_each_rank(), self.slowest_around(0)].into_iter().chain(self.halves());
        largest(sets.map(|set| {
            let inside = self.ranks_in(&set);
            self.bound(&set, block * inside * (ranks - inside), BoundKind::Cut)
        }))
    }

    /// For each link of rank 0, the vertices that are nearer to rank 0 than to its other end. On a torus these bisect.
    fn halves(&self) -> impl Iterator<Item = Set> {
        let from_first = self.topology.distances(0, |_| true);
        self.topology.outgoing(0).map(move |(_, edge)| {
            let from_other = self.topology.distances(edge.to, |_| true);
            from_first.iter().zip(from_other).map(|(first, other)| first.links < other.links).collect()
        })
    }
}
