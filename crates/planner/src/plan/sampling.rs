//! Corrects the estimates of large sparse results by samples of the real ones.
//!
//! [`estimate`] takes entries to lie at random. In bands and blocks, terms fall on far fewer elements than that, and
//! around a hub on far more. The planner runs nothing, so it chooses the nodes and leaves the sampling to a [`Sampler`].

use std::hash::{DefaultHasher, Hash, Hasher};

use hashbrown::HashMap;

use super::cost;
use super::estimate::{self, Estimate};
use super::settings::Settings;
use crate::ir::graph::{Graph, Literal, Node, NodeId, Op};

/// Under a limit, a product is sampled if it could have this many entries, which take some megabytes.
const FEWEST_ENTRIES_UNDER_LIMIT: f64 = 250_000.0;
/// Otherwise a result is sampled only if it is estimated at this many bytes.
const SMALLEST_SAMPLED_BYTES: f64 = 64e6;
/// Without a limit, it must also be estimated at more than the memory over this, or be cheap to sample.
const MEMORY_DIVISOR: f64 = 8.0;
/// A sample reads the operands a few times, which is cheap if the product has this many terms for each of their entries.
const TERMS_FOR_CHEAP_SAMPLE: f64 = 128.0;
/// Bounds the time that planning takes for long programs.
const MAX_SAMPLES: usize = 32;

/// Estimates the entries of a node from a part of it, given the estimates of all earlier nodes. `None` if it cannot.
pub type Sampler<'a> = &'a mut dyn FnMut(&Graph, &[Estimate], NodeId) -> Option<f64>;

/// The samples that have been taken for one program.
pub(super) struct Samples<'a> {
    sampler: Sampler<'a>,
    settings: Settings,
    /// By a hash of the expression, since the candidates of one program have most of theirs in common.
    taken: HashMap<u64, Option<f64>>,
}

impl<'a> Samples<'a> {
    pub fn new(sampler: Sampler<'a>, settings: Settings) -> Self {
        Self { sampler, settings, taken: HashMap::new() }
    }

    /// The estimate of every node, and whether it is reliable: whether it follows from the shapes or from a sample.
    pub fn estimates(&mut self, graph: &Graph, inputs: &HashMap<String, Estimate>) -> (Vec<Estimate>, Vec<bool>) {
        let (mut estimates, mut reliable, mut dense) = (Vec::new(), Vec::new(), Vec::new());
        let (is_output, mut hashes) = (graph.is_output(), Vec::new());
        for (id, node) in graph.nodes.iter().enumerate() {
            let mut estimate = match &node.op {
                Op::Input { name, .. } => inputs[name].clone(),
                _ => estimate::of_node(node, &estimates),
            };
            dense.push(is_always_dense(node, &estimate, &dense));
            let mut is_reliable = follows_from_operands(node, dense[id], &reliable);
            let is_tiled = estimate.tiles.is_some();
            if !dense[id]
                && !is_reliable
                && !is_tiled
                && self.is_worth_sampling(node, &estimate, &estimates, is_output[id])
            {
                extend_hashes(graph, id, &mut hashes);
                if let Some(entries) = self.take(hashes[id], graph, &estimates, id) {
                    estimate = estimate.with_entries(entries);
                    is_reliable = true;
                }
            }
            estimates.push(estimate);
            reliable.push(is_reliable);
        }
        (estimates, reliable)
    }

    fn take(&mut self, hash: u64, graph: &Graph, estimates: &[Estimate], node: NodeId) -> Option<f64> {
        if self.taken.len() >= MAX_SAMPLES && !self.taken.contains_key(&hash) {
            return None;
        }
        *self.taken.entry(hash).or_insert_with(|| (self.sampler)(graph, estimates, node))
    }

    fn is_worth_sampling(&self, node: &Node, estimate: &Estimate, estimates: &[Estimate], is_output: bool) -> bool {
        let (bytes, has_limit) = (cost::bytes(estimate, node.dtype), self.settings.memory.is_some());
        let is_large = bytes >= SMALLEST_SAMPLED_BYTES;
        let may_not_fit = is_large && bytes > self.settings.budget() / MEMORY_DIVISOR;
        let operands = estimate::of_operands(&node.operands, estimates);
        match (&node.op, &operands[..]) {
            (Op::Product, [a, b]) if !(a.dense && b.dense) && is_output && may_not_fit => true,
            (Op::Product, [a, b]) if !a.dense && !b.dense && has_limit => {
                let most = a.most_entries_with(b, estimate);
                most >= FEWEST_ENTRIES_UNDER_LIMIT && most > a.entries + b.entries
            }
            (Op::Product, [a, b]) if !a.dense && !b.dense => {
                let is_cheap = a.times(b).entries >= TERMS_FOR_CHEAP_SAMPLE * (a.entries + b.entries);
                may_not_fit || is_large && estimate.dense && is_cheap
            }
            _ => is_output && may_not_fit,
        }
    }
}

/// Whether a node's value is stored densely whatever the entries of the inputs are, given that for earlier nodes.
fn is_always_dense(node: &Node, estimate: &Estimate, dense: &[bool]) -> bool {
    let mut operands = node.operands.iter().map(|operand| dense[operand.node]);
    match &node.op {
        _ if estimate.tiled().is_some() => false,
        Op::Input { .. } => estimate.dense,
        Op::Constant(literal) => *literal != Literal::Identity,
        Op::Sum(_) => operands.any(|dense| dense),
        Op::Apply(function) if !function.keeps_zero() && node.operands.len() == 1 => true,
        Op::OneHot(_) => false,
        Op::Sweep(sweep) if sweep.conditions == 0 && node.order == node.extents.len() => {
            estimate.dense && !sweep.formula.vanishes(sweep.dtype, &|operand| !dense[node.operands[operand].node])
        }
        Op::Divide => dense[node.operands[0].node],
        _ => operands.all(|dense| dense),
    }
}

/// Whether a node's size is as reliable as its operands' are, and they all are.
fn follows_from_operands(node: &Node, is_dense: bool, reliable: &[bool]) -> bool {
    // What makes zeros may leave a tensor that is then stored sparsely.
    let makes_zeros = node.drops
        || match &node.op {
            Op::Apply(function) => function.makes_zeros(),
            Op::Sweep(sweep) => sweep.conditions > 0 || sweep.formula.makes_zeros(),
            op => matches!(op, Op::Compare(_) | Op::CompareTo(..)),
        };
    let keeps_pattern = matches!(node.op, Op::Apply(_)) && node.operands.len() == 1;
    (is_dense || keeps_pattern || node.is_input()) && !makes_zeros && node.operands.iter().all(|o| reliable[o.node])
}

/// Which nodes of a finished plan are stored densely whatever the entries of the inputs are.
pub(super) fn always_dense(graph: &Graph, estimates: &[Estimate]) -> Vec<bool> {
    let mut dense = Vec::new();
    for (node, estimate) in graph.nodes.iter().zip(estimates) {
        dense.push(is_always_dense(node, estimate, &dense));
    }
    dense
}

/// Which of those have a size that follows from the shapes alone.
pub(super) fn reliable_for_any_inputs(graph: &Graph, estimates: &[Estimate]) -> Vec<bool> {
    let mut reliable = Vec::new();
    for (node, is_dense) in graph.nodes.iter().zip(always_dense(graph, estimates)) {
        reliable.push(is_dense && follows_from_operands(node, is_dense, &reliable));
    }
    reliable
}

/// Adds a hash for each node up to `last`. Equal expressions of equal inputs have equal hashes, in whichever graph.
fn extend_hashes(graph: &Graph, last: NodeId, hashes: &mut Vec<u64>) {
    for node in &graph.nodes[hashes.len()..=last] {
        let mut hasher = DefaultHasher::new();
        (&node.op, node.order, &node.extents, node.drops).hash(&mut hasher);
        node.operands.iter().for_each(|operand| (hashes[operand.node], &operand.labels).hash(&mut hasher));
        hashes.push(hasher.finish());
    }
}
