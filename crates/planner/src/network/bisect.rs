//! Initial paths from recursive bisection of the hypergraph: the two halves are contracted apart, and then together.
//!
//! Each bisection is multilevel, as in hMETIS (Karypis, Aggarwal, Kumar and Shekhar): coarsen by heavy-edge matching,
//! cut the coarsest graph at random, and refine the cut at each level by the method of Fiduccia and Mattheyses.

use std::collections::BinaryHeap;

use fastrand::Rng;
use hashbrown::HashMap;

use super::Path;
use super::hypergraph::{Hypergraph, Log};

/// Coarsening stops at this many vertices, where refinement finds a good cut from a random one.
const COARSEST_VERTICES: usize = 16;
/// Matching looks at this many pins (vertices) of an edge. Larger edges say little about which two belong together.
const MAX_MATCHED_PINS: usize = 32;
/// A pass of refinement gives up after this many moves without a better cut.
const MAX_MOVES_WITHOUT_GAIN: usize = 50;

/// A path whose allowed imbalance is drawn at random, since the best differs from one network to another.
pub(super) fn path(graph: &Hypergraph, rng: &mut Rng) -> Path {
    let mut path = Vec::new();
    let largest_share = 0.55 + 0.4 * rng.f64();
    divide(graph, (0..graph.tensors.len()).collect(), largest_share, rng, &mut path);
    path
}

/// Appends the steps that contract `tensors`, and returns the number of their result. Neither half gets more than
/// `largest_share` of them.
fn divide(graph: &Hypergraph, tensors: Vec<usize>, largest_share: f64, rng: &mut Rng, path: &mut Path) -> usize {
    if let [only] = tensors[..] {
        return only;
    }
    let capacity = ((tensors.len() as f64 * largest_share).ceil() as usize).min(tensors.len() - 1);
    let mut sides = Level::of(graph, &tensors).cut(capacity, rng);
    if sides.iter().all(|&side| side == sides[0]) {
        sides[..tensors.len() / 2].iter_mut().for_each(|side| *side ^= 1);
    }
    let pair = [0, 1].map(|wanted| {
        let part = tensors.iter().zip(&sides).filter(|&(_, &side)| side == wanted).map(|(&tensor, _)| tensor);
        divide(graph, part.collect(), largest_share, rng, path)
    });
    path.push(pair);
    graph.tensors.len() + path.len() - 1
}

/// The hypergraph at one level of coarsening.
struct Level {
    /// The number of tensors that each vertex stands for.
    vertex_weights: Vec<usize>,
    /// The weight and the pins of each edge.
    edges: Vec<(Log, Vec<usize>)>,
    /// The edges of each vertex.
    incident: Vec<Vec<usize>>,
}

impl Level {
    fn new(vertex_weights: Vec<usize>, mut edges: Vec<(Log, Vec<usize>)>) -> Self {
        edges.retain(|(_, pins)| pins.len() > 1);
        let mut incident = vec![Vec::new(); vertex_weights.len()];
        for (edge, (_, pins)) in edges.iter().enumerate() {
            pins.iter().for_each(|&pin| incident[pin].push(edge));
        }
        Self { vertex_weights, edges, incident }
    }

    fn of(graph: &Hypergraph, tensors: &[usize]) -> Self {
        let (mut edges, mut numbers) = (Vec::new(), HashMap::new());
        for (vertex, &tensor) in tensors.iter().enumerate() {
            for &edge in &graph.tensors[tensor] {
                let number = *numbers.entry(edge).or_insert_with(|| {
                    edges.push((graph.weight(edge), Vec::new()));
                    edges.len() - 1
                });
                edges[number].1.push(vertex);
            }
        }
        Self::new(vec![1; tensors.len()], edges)
    }

    /// The side, 0 or 1, of each vertex. Neither side's mass passes `capacity` by more than one vertex's.
    fn cut(&self, capacity: usize, rng: &mut Rng) -> Vec<usize> {
        let mut sides = match self.coarsen(rng) {
            Some((coarse, groups)) => {
                let sides = coarse.cut(capacity, rng);
                groups.iter().map(|&group| sides[group]).collect()
            }
            None => {
                let (mut sides, mut vertex_weights) = (vec![0; self.vertex_weights.len()], [0, 0]);
                for vertex in self.shuffled(rng) {
                    sides[vertex] = usize::from(vertex_weights[1] < vertex_weights[0]);
                    vertex_weights[sides[vertex]] += self.vertex_weights[vertex];
                }
                sides
            }
        };
        while self.refine(&mut sides, capacity) {}
        sides
    }

    fn shuffled(&self, rng: &mut Rng) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.vertex_weights.len()).collect();
        rng.shuffle(&mut order);
        order
    }

    /// Merges each vertex with the unmatched neighbour to which it has the heaviest edges. Returns the coarser level
    /// and each vertex's number there, unless the level is small already or would shrink by less than a tenth.
    fn coarsen(&self, rng: &mut Rng) -> Option<(Self, Vec<usize>)> {
        let count = self.vertex_weights.len();
        if count <= COARSEST_VERTICES {
            return None;
        }
        let (mut groups, mut vertex_weights, mut bonds) = (vec![usize::MAX; count], Vec::new(), vec![0; count]);
        for vertex in self.shuffled(rng) {
            if groups[vertex] != usize::MAX {
                continue;
            }
            groups[vertex] = vertex_weights.len();
            let mut free = Vec::new();
            for (weight, pins) in self.incident[vertex].iter().map(|&edge| &self.edges[edge]) {
                for &pin in pins.iter().take(MAX_MATCHED_PINS).filter(|&&pin| groups[pin] == usize::MAX) {
                    bonds[pin] += weight / (pins.len() * self.vertex_weights[pin]) as Log;
                    free.push(pin);
                }
            }
            let partner = free.iter().copied().max_by_key(|&pin| bonds[pin]);
            free.iter().for_each(|&pin| bonds[pin] = 0);
            partner.iter().for_each(|&pin| groups[pin] = vertex_weights.len());
            vertex_weights.push(self.vertex_weights[vertex] + partner.map_or(0, |pin| self.vertex_weights[pin]));
        }
        let regroup = |(weight, pins): &(Log, Vec<usize>)| {
            let mut pins: Vec<usize> = pins.iter().map(|&pin| groups[pin]).collect();
            pins.sort_unstable();
            pins.dedup();
            (*weight, pins)
        };
        (vertex_weights.len() * 10 < count * 9)
            .then(|| (Self::new(vertex_weights, self.edges.iter().map(regroup).collect()), groups.clone()))
    }

    /// One pass of Fiduccia and Mattheyses: moves each vertex at most once, the greatest gain first, and then undoes
    /// the moves after the best cut. Returns whether the cut became lighter.
    fn refine(&self, sides: &mut [usize], capacity: usize) -> bool {
        let (mut pins_on, mut vertex_weights) = (vec![[0usize; 2]; self.edges.len()], [0, 0]);
        for (vertex, &side) in sides.iter().enumerate() {
            vertex_weights[side] += self.vertex_weights[vertex];
            self.incident[vertex].iter().for_each(|&edge| pins_on[edge][side] += 1);
        }
        let gain = |vertex: usize, side: usize, pins_on: &[[usize; 2]]| -> Log {
            let change = |edge: usize| Log::from(pins_on[edge][side] == 1) - Log::from(pins_on[edge][1 - side] == 0);
            self.incident[vertex].iter().map(|&edge| change(edge) * self.edges[edge].0).sum()
        };
        let mut queue: BinaryHeap<_> = (0..sides.len()).map(|v| (gain(v, sides[v], &pins_on), v)).collect();
        let (mut locked, mut moves) = (vec![false; sides.len()], Vec::new());
        let (mut total, mut best, mut kept) = (0, 0, 0);
        while let Some((queued_gain, vertex)) = queue.pop().filter(|_| moves.len() < kept + MAX_MOVES_WITHOUT_GAIN) {
            let (from, to) = (sides[vertex], 1 - sides[vertex]);
            if locked[vertex]
                || queued_gain != gain(vertex, from, &pins_on)
                || vertex_weights[to] + self.vertex_weights[vertex] > capacity
            {
                continue;
            }
            (locked[vertex], sides[vertex]) = (true, to);
            vertex_weights[from] -= self.vertex_weights[vertex];
            vertex_weights[to] += self.vertex_weights[vertex];
            for &edge in &self.incident[vertex] {
                pins_on[edge][from] -= 1;
                pins_on[edge][to] += 1;
            }
            for &edge in self.incident[vertex].iter().filter(|&&edge| pins_on[edge][from] < 2 || pins_on[edge][to] < 3)
            {
                let free = self.edges[edge].1.iter().filter(|&&pin| !locked[pin]);
                queue.extend(free.map(|&pin| (gain(pin, sides[pin], &pins_on), pin)));
            }
            moves.push(vertex);
            total += queued_gain;
            if total > best {
                (best, kept) = (total, moves.len());
            }
        }
        moves[kept..].iter().for_each(|&vertex| sides[vertex] ^= 1);
        best > 0
    }
}
