//! Starting paths that take the best-looking step each time, with noise.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;

use super::Path;
use super::hypergraph::{Hypergraph, LOG_ONE, Log, to_float};
use super::merger::Merger;

const MOST_SMOOTHINGS: usize = 400;

fn gumbel(rng: &mut Rng) -> f64 {
    -(-rng.f64().max(f64::MIN_POSITIVE).ln()).ln()
}

/// Contracts, anywhere in the network, the pair whose result is smallest beside its operands.
pub(super) fn pairs(graph: &Hypergraph, rng: &mut Rng) -> Path {
    let operand_weight = (rng.f64() * 7.0 - 2.0).exp2();
    let temperature = (rng.f64() * -10.0).exp2();
    let mut merger = Merger::new(graph);
    let mut candidates = BinaryHeap::new();
    let mut offer = |merger: &Merger, candidates: &mut BinaryHeap<_>, tensor: usize| {
        for other in merger.neighbours(tensor).into_iter().filter(|&other| other < tensor) {
            let sizes = [merger.merged_size(tensor, other), merger.size(tensor), merger.size(other)];
            let [result, a, b] = sizes.map(|size| to_float(size).min(1000.0).exp2());
            let growth = result - operand_weight * (a + b);
            let score = growth.abs().ln_1p().copysign(growth) - temperature * gumbel(rng);
            candidates.push(Reverse(((score * LOG_ONE as f64) as Log, tensor, other)));
        }
    };
    (0..graph.tensors.len()).for_each(|tensor| offer(&merger, &mut candidates, tensor));
    while let Some(Reverse((_, a, b))) = candidates.pop() {
        if merger.is_left(a) && merger.is_left(b) {
            let merged = merger.merge(a, b);
            offer(&merger, &mut candidates, merged);
        }
    }
    merger.finish()
}

/// Grows one tensor across the network, keeping its boundary short. This suits lattices and chains.
pub(super) fn sweep(graph: &Hypergraph, rng: &mut Rng) -> Path {
    let count = graph.tensors.len();
    // Favouring the oldest neighbours keeps the front round, and favouring the newest makes it advance row by row.
    let patience = (rng.f64() * -8.0 - 3.0).exp2() * if rng.bool() { 1.0 } else { -1.0 };
    let starts = (0..rng.usize(1..=16)).map(|_| rng.usize(..count));
    let start = starts.min_by_key(|&tensor| graph.tensors[tensor].len()).unwrap_or(0);
    grow(graph, start, vec![None; 2 * count], patience, rng)
}

/// A sweep along the network's longest direction, whose cross-sections are the smallest.
pub(super) fn lengthwise(graph: &Hypergraph, rng: &mut Rng) -> Path {
    let count = graph.tensors.len();
    // Averaging over neighbours again and again leaves the slowest variation, which is the Fiedler vector.
    let mut heights: Vec<f64> = (0..count).map(|_| rng.f64()).collect();
    for _ in 0..count.min(MOST_SMOOTHINGS) {
        let mut edges = vec![(0.0, 0.0); graph.open.len()];
        for (own, height) in graph.tensors.iter().zip(&heights) {
            own.iter().for_each(|&edge| edges[edge] = (edges[edge].0 + height, edges[edge].1 + 1.0));
        }
        let average = |own: &Vec<usize>| {
            own.iter().map(|&edge| edges[edge].0 / edges[edge].1).sum::<f64>() / own.len().max(1) as f64
        };
        heights = graph.tensors.iter().map(average).collect();
        let (low, high) =
            heights.iter().fold((f64::MAX, f64::MIN), |(low, high), &height| (low.min(height), high.max(height)));
        heights.iter_mut().for_each(|height| *height = (*height - low) / (high - low).max(f64::MIN_POSITIVE));
    }
    let (mut order, mut turns) = (Vec::from_iter(0..count), vec![None; 2 * count]);
    order.sort_by(|&a, &b| heights[a].total_cmp(&heights[b]));
    order.iter().enumerate().for_each(|(turn, &tensor)| turns[tensor] = Some(turn));
    grow(graph, order[0], turns, (rng.f64() * -4.0).exp2(), rng)
}

/// A neighbour is charged `patience` for each place in `turns`. One that has none gets the step at which it is met.
fn grow(graph: &Hypergraph, mut front: usize, mut turns: Vec<Option<usize>>, patience: f64, rng: &mut Rng) -> Path {
    let (mut merger, count) = (Merger::new(graph), graph.tensors.len());
    let temperature = (rng.f64() * -12.0 - 2.0).exp2();
    let mut untouched = 0..count;
    for step in 0..2 * count {
        let score = |other: usize| {
            let arrival = *turns[other].get_or_insert(step) as f64;
            (to_float(merger.merged_size(front, other)) + patience * arrival - temperature * gumbel(rng), other)
        };
        match merger.neighbours(front).into_iter().map(score).min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, other)) => front = merger.merge(front, other),
            None => match untouched.find(|&tensor| tensor != front && merger.is_left(tensor)) {
                Some(tensor) => front = tensor,
                None => break,
            },
        }
    }
    merger.finish()
}
