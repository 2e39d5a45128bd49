//! Initial paths from randomised greedy heuristics. Each call draws its own parameters, so repeated calls explore
//! different trees.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;

use super::Path;
use super::hypergraph::{Hypergraph, LOG_ONE, Log, to_float};
use super::path_builder::PathBuilder;

/// The most rounds of power iteration for the Fiedler vector. A rough one is enough to order a sweep.
const MAX_POWER_ITERATIONS: usize = 400;
/// Sizes are capped at 2 to this power, so that they fit an `f64`.
const MAX_LOG2_SIZE: f64 = 1000.0;

/// Gumbel noise. Taking the best of scores with this noise samples them from a Boltzmann distribution.
fn gumbel(rng: &mut Rng) -> f64 {
    -(-rng.f64().max(f64::MIN_POSITIVE).ln()).ln()
}

/// Contracts, anywhere in the network, the pair whose result is smallest compared with its operands. This is the
/// Boltzmann greedy search of Gray and Kourtis, "Hyper-optimized tensor network contraction" (2021).
pub(super) fn pairs(graph: &Hypergraph, rng: &mut Rng) -> Path {
    let operand_weight = (rng.f64() * 7.0 - 2.0).exp2();
    let temperature = (rng.f64() * -10.0).exp2();
    let mut builder = PathBuilder::new(graph);
    let mut candidates = BinaryHeap::new();
    let mut offer = |builder: &PathBuilder, candidates: &mut BinaryHeap<_>, tensor: usize| {
        for other in builder.neighbours(tensor).into_iter().filter(|&other| other < tensor) {
            let sizes = [builder.merged_size(tensor, other), builder.size(tensor), builder.size(other)];
            let [result, a, b] = sizes.map(|size| to_float(size).min(MAX_LOG2_SIZE).exp2());
            let growth = result - operand_weight * (a + b);
            let score = growth.abs().ln_1p().copysign(growth) - temperature * gumbel(rng);
            candidates.push(Reverse(((score * LOG_ONE as f64) as Log, tensor, other)));
        }
    };
    (0..graph.tensors.len()).for_each(|tensor| offer(&builder, &mut candidates, tensor));
    while let Some(Reverse((_, a, b))) = candidates.pop() {
        if builder.is_remaining(a) && builder.is_remaining(b) {
            let merged = builder.merge(a, b);
            offer(&builder, &mut candidates, merged);
        }
    }
    builder.finish()
}

/// Grows one tensor across the network, keeping its boundary short. This suits lattices and chains.
pub(super) fn sweep(graph: &Hypergraph, rng: &mut Rng) -> Path {
    let count = graph.tensors.len();
    // Favouring the oldest neighbours keeps the front round, and favouring the newest makes it advance row by row.
    let order_weight = (rng.f64() * -8.0 - 3.0).exp2() * if rng.bool() { 1.0 } else { -1.0 };
    let starts = (0..rng.usize(1..=16)).map(|_| rng.usize(..count));
    let start = starts.min_by_key(|&tensor| graph.tensors[tensor].len()).unwrap_or(0);
    grow(graph, start, vec![None; 2 * count], order_weight, rng)
}

/// A sweep in the order of the Fiedler vector. That follows the network's longest direction, whose cross-sections are
/// the smallest.
pub(super) fn spectral_sweep(graph: &Hypergraph, rng: &mut Rng) -> Path {
    let count = graph.tensors.len();
    // Power iteration: repeated averaging over neighbours, rescaled each time, leaves the slowest variation.
    let mut heights: Vec<f64> = (0..count).map(|_| rng.f64()).collect();
    for _ in 0..count.min(MAX_POWER_ITERATIONS) {
        // For each edge, the sum of its tensors' heights, and their number.
        let mut edges = vec![(0.0, 0.0); graph.open.len()];
        for (own, height) in graph.tensors.iter().zip(&heights) {
            for &edge in own {
                let (sum, tensors) = edges[edge];
                edges[edge] = (sum + height, tensors + 1.0);
            }
        }
        let mean_height = |&edge: &usize| edges[edge].0 / edges[edge].1;
        let average = |own: &Vec<usize>| own.iter().map(mean_height).sum::<f64>() / own.len().max(1) as f64;
        heights = graph.tensors.iter().map(average).collect();
        let (low, high) =
            heights.iter().fold((f64::MAX, f64::MIN), |(low, high), &height| (low.min(height), high.max(height)));
        heights.iter_mut().for_each(|height| *height = (*height - low) / (high - low).max(f64::MIN_POSITIVE));
    }
    let (mut order, mut positions) = (Vec::from_iter(0..count), vec![None; 2 * count]);
    order.sort_by(|&a, &b| heights[a].total_cmp(&heights[b]));
    order.iter().enumerate().for_each(|(position, &tensor)| positions[tensor] = Some(position));
    grow(graph, order[0], positions, (rng.f64() * -4.0).exp2(), rng)
}

/// Contracts `front` with one neighbour after another. A neighbour's score is the size of the result, plus
/// `order_weight` times its position in `positions`. One without a position gets the step at which it is first seen.
fn grow(
    graph: &Hypergraph,
    mut front: usize,
    mut positions: Vec<Option<usize>>,
    order_weight: f64,
    rng: &mut Rng,
) -> Path {
    let (mut builder, count) = (PathBuilder::new(graph), graph.tensors.len());
    let temperature = (rng.f64() * -12.0 - 2.0).exp2();
    let mut untouched = 0..count;
    for step in 0..2 * count {
        let score = |other: usize| {
            let arrival = *positions[other].get_or_insert(step) as f64;
            (to_float(builder.merged_size(front, other)) + order_weight * arrival - temperature * gumbel(rng), other)
        };
        match builder.neighbours(front).into_iter().map(score).min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, other)) => front = builder.merge(front, other),
            None => match untouched.find(|&tensor| tensor != front && builder.is_remaining(tensor)) {
                Some(tensor) => front = tensor,
                None => break,
            },
        }
    }
    builder.finish()
}
