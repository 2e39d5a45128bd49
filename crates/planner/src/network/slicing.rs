//! Chooses the edges to slice. The annealer calls in between its sweeps, so tree and slices adapt to each other.

use fastrand::Rng;

use super::hypergraph::{Log, members, to_float};
use super::tree::Tree;

/// Steps this many factors of two below the dearest have no say in the choice.
const NEGLIGIBLE: f64 = 16.0;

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

/// Slices the edge that removes the most excess over `cap` for its overhead. Says whether there was any to slice.
fn slice_one(tree: &mut Tree, cap: Log, rng: &mut Rng) -> bool {
    let mut relief = vec![0.0; tree.graph.open.len()];
    for step in tree.steps().filter(|&step| tree.size[step] > cap) {
        for edge in members(tree.legs(step).iter().zip(&tree.unsliced).map(|(legs, unsliced)| legs & unsliced)) {
            relief[edge] += to_float(tree.graph.weight(edge).min(tree.size[step] - cap));
        }
    }
    if tree.largest() <= cap {
        let unsliced = members(tree.unsliced.iter().copied()).filter(|&edge| tree.graph.labels[edge].is_some());
        unsliced.for_each(|edge| relief[edge] = to_float(tree.graph.weight(edge)));
    }
    let overheads = overheads(tree);
    let candidates = (0..relief.len()).filter(|&edge| relief[edge] > 0.0);
    let scored = candidates.map(|edge| ((overheads[edge] + 0.02) / relief[edge] * (1.0 + 0.1 * rng.f64()), edge));
    scored.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, edge)| tree.toggle(edge)).is_some()
}

/// Slices until no result is above `cap`, then undoes the slices that are not needed.
///
/// This always ends: each round slices one more edge, and with all of them sliced every tensor is a scalar.
pub(super) fn fit(tree: &mut Tree, cap: Log, rng: &mut Rng) {
    while (tree.largest() > cap || tree.slices() < tree.goal.min_slices) && slice_one(tree, cap, rng) {}
    loop {
        let mut pinned = vec![0; tree.graph.open.len()];
        for step in tree.steps() {
            let sliced = tree.legs(step).iter().zip(&tree.unsliced).map(|(legs, unsliced)| legs & !unsliced);
            members(sliced).for_each(|edge| pinned[edge] = tree.size[step].max(pinned[edge]));
        }
        let spare = tree.slices() - tree.goal.min_slices;
        let needless = |&edge: &usize| tree.graph.weight(edge) <= spare.min(cap - pinned[edge]);
        let candidates: Vec<usize> = tree.sliced().filter(needless).collect();
        if candidates.is_empty() {
            return;
        }
        let overheads = overheads(tree);
        if let Some(edge) = candidates.into_iter().min_by(|&a, &b| overheads[a].total_cmp(&overheads[b])) {
            tree.toggle(edge);
        }
    }
}

/// Undoes one slice at random and slices the cheapest edge in its place, which may be the same one.
pub(super) fn exchange(tree: &mut Tree, temperature: f64, rng: &mut Rng) {
    let sliced: Vec<usize> = tree.sliced().collect();
    let Some(undone) = rng.choice(sliced) else { return };
    tree.toggle(undone);
    let overheads = overheads(tree);
    let unsliced = members(tree.unsliced.iter().copied()).filter(|&edge| tree.graph.labels[edge].is_some());
    let scored =
        unsliced.map(|edge| (overheads[edge] / to_float(tree.graph.weight(edge)) + temperature * rng.f64(), edge));
    let chosen = scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(undone, |(_, edge)| edge);
    tree.toggle(chosen);
}

/// Moves the number of slices one edge towards what `cap` needs, and leaves the rest to the annealer.
pub(super) fn steer(tree: &mut Tree, cap: Log, rng: &mut Rng) {
    if tree.largest() > cap {
        slice_one(tree, cap, rng);
    } else {
        let overheads = overheads(tree);
        if let Some(edge) = tree.sliced().min_by(|&a, &b| overheads[a].total_cmp(&overheads[b])) {
            tree.toggle(edge);
        }
    }
}
