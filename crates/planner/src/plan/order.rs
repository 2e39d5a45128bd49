//! Turns each product into steps: pairwise contractions, and fused passes over a sparse operand's entries.

use goalc_tensor::Label;
use hashbrown::HashMap;
use smallvec::{SmallVec, smallvec};

use super::cost::Prices;
use super::estimate::{self, Estimate};
use super::tiles;
use crate::ir::builder::{Builder, rewrite};
use crate::ir::graph::{Graph, Node, Op, Operand, labels_of};
use crate::network::{Network, NetworkSearch};
use crate::subsets::splits;

/// Products of up to this many operands are searched exactly.
pub(super) const EXACT_OPERANDS: usize = 9;
/// Up to this many, the search multiplies the operands' maps of tiles, which takes far longer than statistics do.
const MAPPED_OPERANDS: usize = 6;
/// Up to this many, it also tries every three parts as a masked product of matrices.
const MASKED_OPERANDS: usize = 6;
/// The greedy search looks at all pairs, so it is tried only up to this many operands.
const GREEDY_OPERANDS: usize = 100;
/// A driver of a fused pass has at most this share of its elements filled.
const DENSEST_DRIVER: f64 = 0.5;

pub(super) fn order(graph: &Graph, input: &dyn Fn(&str) -> Estimate, prices: Prices) -> Graph {
    let mut estimates = Vec::new();
    rewrite(graph, |builder, id, mut operands, _| {
        let node = &graph[id];
        if !node.op.is_product() || operands.len() == 1 {
            return builder.copy(node, operands);
        }
        if operands.len() > 2 {
            operands = reduced(builder, node, operands);
        }
        estimate::extend(&builder.graph, input, &mut estimates);
        let leaves = estimate::of_operands(&operands, &estimates);
        let product = Product { node, operands, leaves, prices };
        if product.operands.len() <= EXACT_OPERANDS { product.exact(builder) } else { product.heuristic(builder) }
    })
}

/// Takes diagonals, and sums the labels that only one operand has.
fn reduced(builder: &mut Builder, node: &Node, operands: Vec<Operand>) -> Vec<Operand> {
    let holders = holders(node, &operands);
    let reduce = |operand: Operand| {
        let kept: Vec<Label> = operand.labels.iter().copied().filter(|label| holders[label] > 1).collect();
        let dtype = if kept.len() < operand.labels.len() { node.dtype } else { builder.graph[operand.node].dtype };
        builder.product(vec![operand], &kept, dtype)
    };
    operands.into_iter().map(reduce).collect()
}

/// How many operands have each label. The result counts as one.
fn holders(node: &Node, operands: &[Operand]) -> HashMap<Label, usize> {
    let mut holders = HashMap::new();
    let labels = operands.iter().flat_map(|operand| labels_of([operand])).chain(node.modes());
    labels.for_each(|label| *holders.entry(label).or_default() += 1);
    holders
}

struct Product<'a> {
    node: &'a Node,
    operands: Vec<Operand>,
    leaves: Vec<Estimate>,
    prices: Prices,
}

type Parts = SmallVec<[usize; 4]>;

/// The best way found to compute one subset of the operands.
struct Choice {
    cost: f64,
    estimate: Estimate,
    op: Op,
    /// The subsets that are its operands.
    parts: Parts,
    /// The node that has this value already.
    known: Option<Operand>,
}

/// A sparse part and dense ones, not yet multiplied: more dense parts can join the same pass.
struct Pass {
    cost_of_parts: f64,
    cost: f64,
    /// The product with nothing summed.
    whole: Estimate,
    parts: Parts,
}

impl Product<'_> {
    fn exact(&self, builder: &mut Builder) -> Operand {
        let all = (1usize << self.operands.len()) - 1;
        let mut holders = vec![0; labels_of(&self.operands).into_iter().max().map_or(0, |last| last as usize + 1)];
        for (position, operand) in self.operands.iter().enumerate() {
            operand.labels.iter().for_each(|&label| holders[label as usize] |= 1 << position);
        }
        let kept = |set: usize| -> Vec<Label> {
            let needed =
                |label: usize| holders[label] & set != 0 && (label < self.node.order || holders[label] & !set != 0);
            (0..holders.len()).filter(|&label| needed(label)).map(|label| label as Label).collect()
        };
        let leaf = |position: usize| Choice {
            cost: 0.0,
            estimate: self.leaves[position].clone(),
            op: Op::Product,
            parts: Parts::new(),
            known: Some(self.operands[position].clone()),
        };
        let (mut best, mut passes) = (vec![leaf(0)], vec![None]);
        for set in 1..=all {
            let (choice, pass) = if set.is_power_of_two() {
                (leaf(set.trailing_zeros() as usize), None)
            } else {
                self.choose(builder, set, &kept(set), &best, &passes)
            };
            best.push(choice);
            passes.push(pass);
        }
        self.emit(builder, &best, all, &kept)
    }

    fn choose(
        &self,
        builder: &Builder,
        set: usize,
        kept: &[Label],
        best: &[Choice],
        passes: &[Option<Pass>],
    ) -> (Choice, Option<Pass>) {
        let (dtype, keep) = (self.node.dtype, |label| kept.contains(&label));
        let (mut choice, mut pass) = (None::<Choice>, None::<Pass>);
        let mut offer = |cost: f64, estimate: Estimate, op: Op, parts: Parts| {
            if choice.as_ref().is_some_and(|choice| choice.cost == 0.0) {
                return;
            }
            let operands: Option<Vec<Operand>> = parts.iter().map(|&part| best[part].known.clone()).collect();
            let known = operands.and_then(|operands| builder.find(op.clone(), operands, kept, dtype));
            let cost = if known.is_some() { 0.0 } else { cost };
            if choice.as_ref().is_none_or(|choice| cost < choice.cost) {
                choice = Some(Choice { cost, estimate, op, parts, known });
            }
        };
        for (a, b) in splits(set) {
            let whole = best[a].estimate.times(&best[b].estimate);
            let result = whole.summed(keep, &[&best[a].estimate, &best[b].estimate]);
            let most_tiles = if self.operands.len() <= MAPPED_OPERANDS { tiles::MOST_TILES_IN_SEARCH } else { 0.0 };
            let result = tiles::of_pair([&best[a].estimate, &best[b].estimate], result, most_tiles);
            let step = self.prices.pair(&best[a].estimate, &best[b].estimate, whole.entries, &result, dtype);
            let cost_of_parts = best[a].cost + best[b].cost;
            offer(cost_of_parts + self.prices.cost(step, &result, dtype), result, Op::Product, smallvec![a, b]);
            for (sparse, dense) in [(a, b), (b, a)].into_iter().filter(|&(_, dense)| best[dense].estimate.is_array()) {
                let started = (best[sparse].estimate.density() < DENSEST_DRIVER
                    && best[sparse].estimate.tiled().is_none())
                .then(|| (cost_of_parts, whole.clone(), smallvec![sparse]));
                let continued = passes[sparse].as_ref().map(|pass| {
                    (pass.cost_of_parts + best[dense].cost, pass.whole.times(&best[dense].estimate), pass.parts.clone())
                });
                for (cost_of_parts, whole, mut parts) in started.into_iter().chain(continued) {
                    parts.push(dense);
                    let operands: SmallVec<[&Estimate; 4]> = parts.iter().map(|&part| &best[part].estimate).collect();
                    let mut result = whole.summed(keep, &operands);
                    result.dense = estimate::is_stored_densely(result.density());
                    let step = self.prices.fused(&operands, &result, dtype);
                    let cost = cost_of_parts + self.prices.cost(step, &result, dtype);
                    if parts.len() > 2 {
                        offer(cost, result, Op::Fused, parts.clone());
                    }
                    if pass.as_ref().is_none_or(|pass| cost < pass.cost) {
                        pass = Some(Pass { cost_of_parts, cost, whole, parts });
                    }
                }
            }
        }
        let is_listed = |part: usize| best[part].estimate.is_sparse_matrix();
        let has_masked_products = self.prices.settings.sweeps && self.operands.len() <= MASKED_OPERANDS;
        let masks = splits(set).filter(|_| has_masked_products).flat_map(|(a, b)| [(a, b), (b, a)]);
        for (mask, rest) in masks.filter(|&(mask, rest)| is_listed(mask) && !rest.is_power_of_two()) {
            for (a, b) in splits(rest).filter(|&(a, b)| is_listed(a) && is_listed(b)) {
                let operands = [mask, a, b].map(|part| &best[part].estimate);
                if let Some(result) = estimate::of_masked_product(&operands, keep) {
                    let step = self.prices.cost(self.prices.fused(&operands, &result, dtype), &result, dtype);
                    offer(
                        best[mask].cost + best[a].cost + best[b].cost + step,
                        result,
                        Op::Fused,
                        smallvec![mask, a, b],
                    );
                }
            }
        }
        (choice.expect("a set of two or more has a split"), pass)
    }

    fn emit(&self, builder: &mut Builder, best: &[Choice], set: usize, kept: &dyn Fn(usize) -> Vec<Label>) -> Operand {
        if let (true, Some(leaf)) = (set.is_power_of_two(), &best[set].known) {
            return leaf.clone();
        }
        let operands = best[set].parts.iter().map(|&part| self.emit(builder, best, part, kept)).collect();
        let drops = self.node.drops && set == best.len() - 1;
        builder.add(best[set].op.clone(), operands, &kept(set), self.node.dtype, drops)
    }

    /// The cheaper of a greedy order, which sees sparsity, and the network planner's, which sees further.
    fn heuristic(&self, builder: &mut Builder) -> Operand {
        let paths =
            self.network_path().into_iter().chain((self.leaves.len() <= GREEDY_OPERANDS).then(|| self.greedy_path()));
        let priced = paths.map(|path| (self.walk(&path).cost, path));
        let count = self.leaves.len();
        let in_turn = || (1..count).map(|next| [if next == 1 { 0 } else { count + next - 2 }, next]).collect();
        let path = priced.min_by(|a, b| a.0.total_cmp(&b.0)).map_or_else(in_turn, |(_, path)| path);
        along(builder, self.node, self.operands.clone(), &path, |_, _| {})
    }

    fn network_path(&self) -> Option<Vec<[usize; 2]>> {
        let names = |labels: &[Label]| labels.iter().map(Label::to_string).collect::<Vec<_>>();
        let inputs: Vec<_> = self.operands.iter().map(|operand| names(&operand.labels)).collect();
        let modes = self.leaves.iter().flat_map(|leaf| &leaf.modes);
        let sizes: Vec<_> = modes.map(|mode| (mode.label.to_string(), (mode.extent as u64).max(1))).collect();
        let network = Network::new(&inputs, &names(&self.node.modes()), &sizes).ok()?;
        let largest =
            self.prices.largest.map_or(u64::MAX, |bytes| (bytes / self.node.dtype.size() as f64).max(1.0) as u64);
        // One thread and no clock: every rank must find the same path.
        let search =
            NetworkSearch::new().threads(1).seed(self.prices.settings.seed).objective(self.prices.settings.objective);
        let search = if largest < u64::MAX { search.max_elements(largest) } else { search };
        Some(search.plan(&network).ok()?.path().to_vec())
    }

    fn walk(&self, path: &[[usize; 2]]) -> Walk<'_> {
        let mut walk =
            Walk { product: self, holders: holders(self.node, &self.operands), values: self.leaves.clone(), cost: 0.0 };
        path.iter().for_each(|&pair| walk.take(pair));
        walk
    }

    fn greedy_path(&self) -> Vec<[usize; 2]> {
        let (mut walk, mut path) = (self.walk(&[]), Vec::new());
        let mut left: Vec<usize> = (0..self.leaves.len()).collect();
        loop {
            let pairs =
                left.iter().enumerate().flat_map(|(position, &a)| left[..position].iter().map(move |&b| [a, b]));
            let growth = |pair: [usize; 2]| {
                walk.step(pair).1.entries - walk.values[pair[0]].entries - walk.values[pair[1]].entries
            };
            let Some((_, pair)) = pairs.map(|pair| (growth(pair), pair)).min_by(|a, b| a.0.total_cmp(&b.0)) else {
                return path;
            };
            left.retain(|tensor| !pair.contains(tensor));
            left.push(walk.values.len());
            walk.take(pair);
            path.push(pair);
        }
    }
}

/// The estimates along a path.
struct Walk<'a> {
    product: &'a Product<'a>,
    holders: HashMap<Label, usize>,
    values: Vec<Estimate>,
    cost: f64,
}

impl Walk<'_> {
    fn step(&self, pair: [usize; 2]) -> (f64, Estimate) {
        let ([a, b], Product { prices, node, .. }) = (pair.map(|tensor| &self.values[tensor]), self.product);
        let whole = a.times(b);
        let result =
            whole.summed(|label| self.holders[&label] > [a, b].iter().filter_map(|e| e.mode(label)).count(), &[a, b]);
        let result = tiles::of_pair([a, b], result, 0.0);
        (prices.cost(prices.pair(a, b, whole.entries, &result, node.dtype), &result, node.dtype), result)
    }

    fn take(&mut self, pair: [usize; 2]) {
        let (cost, result) = self.step(pair);
        for mode in pair.iter().flat_map(|&tensor| &self.values[tensor].modes) {
            *self.holders.entry(mode.label).or_default() -= 1;
        }
        result.modes.iter().for_each(|mode| *self.holders.entry(mode.label).or_default() += 1);
        self.cost += cost;
        self.values.push(result);
    }
}

/// Adds the steps of a path. `visit` sees each step's result, and the product's label for each label of its node.
pub(super) fn along(
    builder: &mut Builder,
    node: &Node,
    mut values: Vec<Operand>,
    path: &[[usize; 2]],
    mut visit: impl FnMut(&Operand, &[Label]),
) -> Operand {
    let mut holders = holders(node, &values);
    for (step, pair) in path.iter().enumerate() {
        let mut operands = pair.map(|tensor| values[tensor].clone());
        operands.sort_by_key(|operand| operand.node);
        for label in operands.iter().flat_map(|operand| labels_of([operand])) {
            *holders.entry(label).or_default() -= 1;
        }
        let (kept, summed): (Vec<Label>, Vec<Label>) =
            labels_of(&operands).iter().partition(|&label| holders[label] > 0);
        kept.iter().for_each(|&label| *holders.entry(label).or_default() += 1);
        let result =
            builder.add(Op::Product, operands.to_vec(), &kept, node.dtype, node.drops && step + 1 == path.len());
        visit(&result, &[kept, summed].concat());
        values.push(result);
    }
    values.pop().expect("a product has an operand")
}
