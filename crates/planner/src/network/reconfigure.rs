//! The optimal order of a few tensors, by dynamic programming over their subsets.
//!
//! It is used for a whole small network, and for subtrees of a large one, which cotengra calls subtree reconfiguration.

use super::hypergraph::to_float;
use super::tree::Tree;
use crate::subsets::splits;

/// Gives the top of the subtree at `root`, down to `width` tensors, its best order. Says whether that changed it.
pub(super) fn reconfigure(tree: &mut Tree, root: usize, width: usize) -> bool {
    let (mut steps, mut operands) = (vec![root], tree.children[root].to_vec());
    while operands.len() < width {
        let inner = (0..operands.len()).filter(|&position| operands[position] >= tree.leaves);
        let Some(costliest) = inner.max_by_key(|&position| tree.work[operands[position]]) else { break };
        let step = operands.swap_remove(costliest);
        operands.extend(tree.children[step]);
        steps.push(step);
    }
    // Costs are relative to the costliest step, so that they fit a float whatever the network.
    let unit = steps.iter().map(|&step| tree.step_cost(step)).fold(0.0, f64::max);
    let before: f64 = steps.iter().map(|&step| (tree.step_cost(step) - unit).exp2()).sum();
    let max_size = steps.iter().map(|&step| tree.size[step]).fold(tree.constraints.max_size, i64::max);
    let subsets = Subsets::new(tree, root, &operands);
    let price = |size| (to_float(size) - unit).exp2();
    let sizes: Vec<_> = (0..=subsets.all).map(|set| tree.log_size(subsets.legs(set).iter().copied())).collect();
    let moved: Vec<f64> = sizes.iter().map(|&size| tree.constraints.traffic_cost * price(size)).collect();
    // For each subset, as a bit mask: its least cost, and one side of the split that gives it.
    let mut best = vec![(0.0, 0); subsets.all + 1];
    for set in (1..=subsets.all).filter(|set| !set.is_power_of_two()) {
        best[set].0 = f64::INFINITY;
        for (a, b) in splits(set).take_while(|_| sizes[set] <= max_size) {
            let beneath = best[a].0 + best[b].0 + moved[a] + moved[b] + moved[set];
            if beneath < best[set].0.min(before) {
                let cost =
                    beneath + price(tree.log_size(subsets.legs(a).iter().zip(subsets.legs(b)).map(|(a, b)| a | b)));
                if cost < best[set].0 {
                    best[set] = (cost, a);
                }
            }
        }
    }
    if best[subsets.all].0 >= before * (1.0 - 1e-9) {
        return false;
    }
    // The new subtree reuses the nodes of the old one.
    let mut placed = vec![subsets.all];
    for (position, &step) in steps.iter().enumerate() {
        let set = placed[position];
        tree.legs[step * subsets.words..][..subsets.words].copy_from_slice(subsets.legs(set));
        tree.children[step] = [best[set].1, set ^ best[set].1].map(|part| {
            if part.is_power_of_two() {
                return operands[part.trailing_zeros() as usize];
            }
            placed.push(part);
            steps[placed.len() - 1]
        });
    }
    steps.iter().for_each(|&step| tree.measure(step));
    true
}

/// The edges of the tensor that each subset of the operands contracts to.
struct Subsets {
    all: usize,
    words: usize,
    legs: Vec<u64>,
}

impl Subsets {
    fn new(tree: &Tree, root: usize, operands: &[usize]) -> Self {
        let (all, words) = ((1usize << operands.len()) - 1, tree.unsliced.len());
        let mut unions = vec![0; (all + 1) * words];
        for set in 1..=all {
            for (w, word) in tree.legs(operands[set.trailing_zeros() as usize]).iter().enumerate() {
                unions[set * words + w] = unions[(set & (set - 1)) * words + w] | word;
            }
        }
        let mut legs = unions.clone();
        for set in (1..=all).filter(|set| !set.is_power_of_two()) {
            for (w, word) in tree.legs(root).iter().enumerate() {
                legs[set * words + w] &= unions[(all ^ set) * words + w] | word;
            }
        }
        Self { all, words, legs }
    }

    fn legs(&self, set: usize) -> &[u64] {
        &self.legs[set * self.words..][..self.words]
    }
}
