//! The routes of messages: those with the fewest links and, of these, those whose slowest link is fastest.
//!
//! Equally good routes share a message's bytes evenly. There can be exponentially many, so they are counted and never
//! listed, as in Brandes, "A Faster Algorithm for Betweenness Centrality", 2001.

use smallvec::SmallVec;

use super::graph::{Edge, Topology};

/// Distances that a router keeps, 16 bytes each. Past this it forgets them, and searches again as needed.
const MAX_KEPT_DISTANCES: usize = 1 << 24;
/// Counts of routes stop growing here, so that they stay finite.
const MAX_COUNT: f64 = 1e300;

/// How far a vertex is along its best routes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Distance {
    pub links: u32,
    /// The rate of the slowest link.
    pub rate: f64,
}

impl Distance {
    const UNREACHED: Self = Self { links: u32::MAX, rate: 0.0 };

    /// Orders the nearer first.
    pub fn compare(&self, other: &Self) -> std::cmp::Ordering {
        self.links.cmp(&other.links).then(other.rate.total_cmp(&self.rate))
    }
}

/// All the best routes from one rank to another.
#[derive(Debug, Clone, Default)]
pub(crate) struct Route {
    /// Each edge with the fraction of a message's bytes that it carries, from the sender on.
    pub shares: SmallVec<[(u32, f64); 2]>,
    /// Nanoseconds along the route that has the most.
    pub latency: f64,
}

impl Topology {
    /// A breadth-first search from `source`, which goes on only from the vertices for which `forwards` holds.
    pub(crate) fn distances(&self, source: u32, forwards: impl Fn(u32) -> bool) -> Vec<Distance> {
        let mut distances = vec![Distance::UNREACHED; self.vertices().len()];
        distances[source as usize] = Distance { links: 0, rate: f64::INFINITY };
        let mut queue = std::collections::VecDeque::from([source]);
        while let Some(vertex) = queue.pop_front() {
            let here = distances[vertex as usize];
            for (_, edge) in self.outgoing(vertex) {
                let known = &mut distances[edge.to as usize];
                if *known == Distance::UNREACHED && forwards(edge.to) {
                    queue.push_back(edge.to);
                }
                let offered = Distance { links: here.links + 1, rate: here.rate.min(edge.rate) };
                if offered.compare(known).is_lt() {
                    *known = offered;
                }
            }
        }
        distances
    }

    /// The ranks in the order of a nearest-neighbour tour from rank 0. On a tree it is depth first.
    pub(crate) fn tour(&self) -> Vec<u32> {
        let mut remaining: Vec<u32> = (1..self.num_ranks() as u32).collect();
        let mut tour = vec![0];
        while !remaining.is_empty() {
            let distances = self.distances(tour[tour.len() - 1], |_| true);
            let distance = |position: usize| &distances[remaining[position] as usize];
            let nearest = (0..remaining.len()).min_by(|&a, &b| distance(a).compare(distance(b))).unwrap_or(0);
            tour.push(remaining.remove(nearest));
        }
        tour
    }
}

/// What is known of a vertex while one route is traced.
#[derive(Clone, Copy, Default)]
struct Visit {
    is_on_route: bool,
    /// The routes from the sender to here.
    count: f64,
    latency: f64,
    /// The fraction of the bytes that passes here.
    share: f64,
}

/// Finds routes, and keeps its searches for the next.
pub(crate) struct Router<'a> {
    topology: &'a Topology,
    /// From each rank, or empty.
    distances: Vec<Vec<Distance>>,
    kept: usize,
    visits: Vec<Visit>,
}

impl<'a> Router<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        let visits = vec![Visit::default(); topology.vertices().len()];
        Self { topology, distances: vec![Vec::new(); topology.num_ranks()], kept: 0, visits }
    }

    /// A message to oneself has a route without edges.
    pub fn route(&mut self, from: u32, to: u32) -> Route {
        let direct = || self.topology.outgoing(from).filter(|(_, edge)| edge.to == to);
        let edges = match direct().map(|(_, edge)| edge.rate).reduce(f64::max) {
            Some(fastest) => direct().filter(|(_, edge)| edge.rate == fastest).collect(),
            None => self.trace_back(from, to),
        };
        self.share_out(from, to, &edges)
    }

    /// The edges of the best routes, those nearest to the receiver first.
    fn trace_back(&mut self, from: u32, to: u32) -> Vec<(u32, &'a Edge)> {
        if self.distances[from as usize].is_empty() {
            if self.kept > MAX_KEPT_DISTANCES {
                self.distances.fill(Vec::new());
                self.kept = 0;
            }
            self.distances[from as usize] = self.topology.distances(from, |_| true);
            self.kept += self.topology.vertices().len();
        }
        let distances = &self.distances[from as usize];
        let slowest = distances[to as usize].rate;
        let (mut edges, mut queue) = (Vec::new(), std::collections::VecDeque::from([to]));
        while let Some(vertex) = queue.pop_front() {
            for (id, edge) in self.topology.incoming(vertex) {
                let before = distances[edge.from as usize];
                if before.links + 1 == distances[vertex as usize].links && before.rate.min(edge.rate) >= slowest {
                    edges.push((id, edge));
                    if !std::mem::replace(&mut self.visits[edge.from as usize].is_on_route, true) {
                        queue.push_back(edge.from);
                    }
                }
            }
        }
        edges
    }

    /// Counts the routes from the sender on, and then divides the bytes from the receiver back.
    fn share_out(&mut self, from: u32, to: u32, edges: &[(u32, &Edge)]) -> Route {
        let visits = &mut self.visits;
        visits[from as usize].count = 1.0;
        for (_, edge) in edges.iter().rev() {
            let before = visits[edge.from as usize];
            let after = &mut visits[edge.to as usize];
            after.count += before.count.min(MAX_COUNT);
            after.latency = after.latency.max(before.latency + edge.latency);
        }
        let mut route = Route { shares: SmallVec::with_capacity(edges.len()), latency: visits[to as usize].latency };
        visits[to as usize].share = 1.0;
        for &(id, edge) in edges {
            let after = visits[edge.to as usize];
            let before = &mut visits[edge.from as usize];
            let share = after.share * before.count.min(MAX_COUNT) / after.count;
            before.share += share;
            route.shares.push((id, share));
        }
        route.shares.reverse();
        for vertex in edges.iter().map(|(_, edge)| edge.from).chain([to]) {
            visits[vertex as usize] = Visit::default();
        }
        route
    }
}
