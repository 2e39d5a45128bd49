//! Starting paths from recursive multilevel bisection: coarsen by matching, cut, and refine by moving vertices.

use std::collections::BinaryHeap;

use fastrand::Rng;
use hashbrown::HashMap;

use super::Path;
use super::hypergraph::{Hypergraph, Log};

const COARSEST: usize = 16;
/// Edges with more pins say little about which two belong together.
const MAX_MATCHED_PINS: usize = 32;
/// A pass of refinement gives up after this many moves without a better cut.
const FRUITLESS_MOVES: usize = 50;

pub(super) fn path(graph: &Hypergraph, rng: &mut Rng) -> Path {
    let mut path = Vec::new();
    let largest_share = 0.55 + 0.4 * rng.f64();
    divide(graph, (0..graph.tensors.len()).collect(), largest_share, rng, &mut path);
    path
}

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

struct Level {
    masses: Vec<usize>,
    /// The weight and the pins of each edge.
    edges: Vec<(Log, Vec<usize>)>,
    incident: Vec<Vec<usize>>,
}

impl Level {
    fn new(masses: Vec<usize>, mut edges: Vec<(Log, Vec<usize>)>) -> Self {
        edges.retain(|(_, pins)| pins.len() > 1);
        let mut incident = vec![Vec::new(); masses.len()];
        for (edge, (_, pins)) in edges.iter().enumerate() {
            pins.iter().for_each(|&pin| incident[pin].push(edge));
        }
        Self { masses, edges, incident }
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
                let (mut sides, mut masses) = (vec![0; self.masses.len()], [0, 0]);
                for vertex in self.shuffled(rng) {
                    sides[vertex] = usize::from(masses[1] < masses[0]);
                    masses[sides[vertex]] += self.masses[vertex];
                }
                sides
            }
        };
        while self.refine(&mut sides, capacity) {}
        sides
    }

    fn shuffled(&self, rng: &mut Rng) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.masses.len()).collect();
        rng.shuffle(&mut order);
        order
    }

    /// Joins each vertex to its most tightly bound free neighbour; none if that would leave about as many.
    fn coarsen(&self, rng: &mut Rng) -> Option<(Self, Vec<usize>)> {
        let count = self.masses.len();
        if count <= COARSEST {
            return None;
        }
        let (mut groups, mut masses, mut bonds) = (vec![usize::MAX; count], Vec::new(), vec![0; count]);
        for vertex in self.shuffled(rng) {
            if groups[vertex] != usize::MAX {
                continue;
            }
            groups[vertex] = masses.len();
            let mut free = Vec::new();
            for (weight, pins) in self.incident[vertex].iter().map(|&edge| &self.edges[edge]) {
                for &pin in pins.iter().take(MAX_MATCHED_PINS).filter(|&&pin| groups[pin] == usize::MAX) {
                    bonds[pin] += weight / (pins.len() * self.masses[pin]) as Log;
                    free.push(pin);
                }
            }
            let partner = free.iter().copied().max_by_key(|&pin| bonds[pin]);
            free.iter().for_each(|&pin| bonds[pin] = 0);
            partner.iter().for_each(|&pin| groups[pin] = masses.len());
            masses.push(self.masses[vertex] + partner.map_or(0, |pin| self.masses[pin]));
        }
        let regroup = |(weight, pins): &(Log, Vec<usize>)| {
            let mut pins: Vec<usize> = pins.iter().map(|&pin| groups[pin]).collect();
            pins.sort_unstable();
            pins.dedup();
            (*weight, pins)
        };
        (masses.len() * 10 < count * 9)
            .then(|| (Self::new(masses, self.edges.iter().map(regroup).collect()), groups.clone()))
    }

    /// One pass in the manner of Fiduccia and Mattheyses. Says whether the cut became lighter.
    fn refine(&self, sides: &mut [usize], capacity: usize) -> bool {
        let (mut pins_on, mut masses) = (vec![[0usize; 2]; self.edges.len()], [0, 0]);
        for (vertex, &side) in sides.iter().enumerate() {
            masses[side] += self.masses[vertex];
            self.incident[vertex].iter().for_each(|&edge| pins_on[edge][side] += 1);
        }
        let gain = |vertex: usize, side: usize, pins_on: &[[usize; 2]]| -> Log {
            let change = |edge: usize| Log::from(pins_on[edge][side] == 1) - Log::from(pins_on[edge][1 - side] == 0);
            self.incident[vertex].iter().map(|&edge| change(edge) * self.edges[edge].0).sum()
        };
        let mut queue: BinaryHeap<_> = (0..sides.len()).map(|v| (gain(v, sides[v], &pins_on), v)).collect();
        let (mut locked, mut moves) = (vec![false; sides.len()], Vec::new());
        let (mut total, mut best, mut kept) = (0, 0, 0);
        while let Some((promised, vertex)) = queue.pop().filter(|_| moves.len() < kept + FRUITLESS_MOVES) {
            let (from, to) = (sides[vertex], 1 - sides[vertex]);
            if locked[vertex] || promised != gain(vertex, from, &pins_on) || masses[to] + self.masses[vertex] > capacity
            {
                continue;
            }
            (locked[vertex], sides[vertex]) = (true, to);
            masses[from] -= self.masses[vertex];
            masses[to] += self.masses[vertex];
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
            total += promised;
            if total > best {
                (best, kept) = (total, moves.len());
            }
        }
        moves[kept..].iter().for_each(|&vertex| sides[vertex] ^= 1);
        best > 0
    }
}
