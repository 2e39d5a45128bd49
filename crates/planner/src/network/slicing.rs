//! Chooses the edges to slice, greedily, so that no result is larger than allowed.
//!
//! The search calls this between batches of annealing, so that the tree and the slices adapt to each other.

use fastrand::Rng;

use super::hypergraph::{Log, members, to_float};
use super::tree::Tree;

/// Steps that cost less than the costliest by this many factors of two are ignored, which saves most of the work.
const NEGLIGIBLE: f64 = 16.0;
/// Added to each edge's logarithmic overhead, so that of edges with none, the one that helps most is chosen.
const OVERHEAD_FLOOR: f64 = 0.02;
/// The largest relative noise in an edge's score, so that repeated attempts differ.
const SCORE_NOISE: f64 = 0.1;

/// For each edge, the logarithm of the factor by which slicing it, or undoing that, would change the total cost.
fn overheads(tree: &Tree) -> Vec<f64> {
    let costs: Vec<f64> = tree.steps().map(|step| tree.step_cost(step)).collect();
    let peak = costs.iter().copied().fold(0.0, f64::max);
    let (mut shares, mut total) = (vec![0.0; tree.graph.open.len()], 0.0);
    for (step, cost) in tree.steps().zip(costs).filter(|&(_, cost)| cost > peak - NEGLIGIBLE) {
        let cost = (cost - peak).exp2();
        total += cost;
        members(tree.involved(step)).for_each(|edge| shares[edge] += cost);
    }
    for (edge, share) in shares.iter_mut().enumerate() {
        let sign = if tree.unsliced[edge / 64] >> (edge % 64) & 1 == 1 { 1.0 } else { -1.0 };
        let (fraction, repeats) = (*share / total, (sign * to_float(tree.graph.weight(edge))).exp2());
        *share = (fraction + (1.0 - fraction) * repeats).log2();
    }
    shares
}

/// Slices the edge that removes the most excess over `max_size` for its overhead. If no result is too large, any edge may be
/// chosen. Returns whether one was sliced.
fn slice_one(tree: &mut Tree, max_size: Log, rng: &mut Rng) -> bool {
    let mut excess_removed = vec![0.0; tree.graph.open.len()];
    for step in tree.steps().filter(|&step| tree.size[step] > max_size) {
        for edge in members(tree.legs(step).iter().zip(&tree.unsliced).map(|(legs, unsliced)| legs & unsliced)) {
            excess_removed[edge] += to_float(tree.graph.weight(edge).min(tree.size[step] - max_size));
        }
    }
    if tree.largest() <= max_size {
        let unsliced = members(tree.unsliced.iter().copied()).filter(|&edge| tree.graph.labels[edge].is_some());
        unsliced.for_each(|edge| excess_removed[edge] = to_float(tree.graph.weight(edge)));
    }
    let overheads = overheads(tree);
    let candidates = (0..excess_removed.len()).filter(|&edge| excess_removed[edge] > 0.0);
    let mut score =
        |edge: usize| (overheads[edge] + OVERHEAD_FLOOR) / excess_removed[edge] * (1.0 + SCORE_NOISE * rng.f64());
    let scored = candidates.map(|edge| (score(edge), edge));
    scored.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, edge)| tree.toggle_slice(edge)).is_some()
}

/// Slices until no result is above `max_size`, then undoes the slices that are not needed.
///
/// This always ends: each round slices one more edge, and with all of them sliced every tensor is a scalar.
pub(super) fn fit(tree: &mut Tree, max_size: Log, rng: &mut Rng) {
    while (tree.largest() > max_size || tree.slices() < tree.constraints.min_slices) && slice_one(tree, max_size, rng) {
    }
    loop {
        // For each sliced edge, the largest result that would grow if it were restored.
        let mut largest_with = vec![0; tree.graph.open.len()];
        for step in tree.steps() {
            let sliced = tree.legs(step).iter().zip(&tree.unsliced).map(|(legs, unsliced)| legs & !unsliced);
            members(sliced).for_each(|edge| largest_with[edge] = tree.size[step].max(largest_with[edge]));
        }
        let spare = tree.slices() - tree.constraints.min_slices;
        let needless = |&edge: &usize| tree.graph.weight(edge) <= spare.min(max_size - largest_with[edge]);
        let candidates: Vec<usize> = tree.sliced().filter(needless).collect();
        if candidates.is_empty() {
            return;
        }
        let overheads = overheads(tree);
        if let Some(edge) = candidates.into_iter().min_by(|&a, &b| overheads[a].total_cmp(&overheads[b])) {
            tree.toggle_slice(edge);
        }
    }
}

/// Undoes one slice at random and slices the cheapest edge in its place, which may be the same one.
pub(super) fn exchange(tree: &mut Tree, temperature: f64, rng: &mut Rng) {
    let sliced: Vec<usize> = tree.sliced().collect();
    let Some(undone) = rng.choice(sliced) else { return };
    tree.toggle_slice(undone);
    let overheads = overheads(tree);
    let unsliced = members(tree.unsliced.iter().copied()).filter(|&edge| tree.graph.labels[edge].is_some());
    let scored =
        unsliced.map(|edge| (overheads[edge] / to_float(tree.graph.weight(edge)) + temperature * rng.f64(), edge));
    let chosen = scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(undone, |(_, edge)| edge);
    tree.toggle_slice(chosen);
}

/// Slices one more edge if a result is above `max_size`, and otherwise restores the edge that saves most. Annealing then
/// adapts the tree.
pub(super) fn adjust_count(tree: &mut Tree, max_size: Log, rng: &mut Rng) {
    if tree.largest() > max_size {
        slice_one(tree, max_size, rng);
    } else {
        let overheads = overheads(tree);
        if let Some(edge) = tree.sliced().min_by(|&a, &b| overheads[a].total_cmp(&overheads[b])) {
            tree.toggle_slice(edge);
        }
    }
}
