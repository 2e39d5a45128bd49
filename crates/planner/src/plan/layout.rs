//! Chooses the order in which the modes of each result lie in memory, so that later steps need no transposed copy.
//!
//! A pairwise product lays out its shared modes, then the first operand's, then the second's. The choice at each step
//! is therefore which operand goes first.

use goalc_tensor::Label;

use super::cost::Prices;
use super::estimate::{self, Estimate};
use super::settings::Settings;
use crate::ir::graph::{Graph, Node, NodeId, Op, Operand};

/// Autotuning times at most this many steps.
const MOST_TIMED: usize = 8;

/// The labels of an operand as it lies in memory, the slowest first.
fn stored_labels(operand: &Operand, layouts: &[Vec<Label>]) -> Vec<Label> {
    layouts[operand.node].iter().map(|&mode| operand.labels[mode as usize]).collect()
}

/// The modes of a node's result, the slowest first, when its operands lie as given.
fn layout_of(node: &Node, operands: &[Vec<Label>]) -> Vec<Label> {
    let shared = operands.iter().take(1).flatten().filter(|label| operands.iter().all(|labels| labels.contains(label)));
    let mut layout = Vec::new();
    for &label in shared.chain(operands.iter().flatten()).chain(&node.modes()) {
        if (label as usize) < node.order && !layout.contains(&label) {
            layout.push(label);
        }
    }
    layout
}

/// How often a user's roles (shared, own, summed) change along an operand: the more, the less it is like a matrix.
fn breaks(user: &Node, position: usize, layout: &[Label]) -> usize {
    let role = |&mode: &Label| {
        let label = user.operands[position].labels[mode as usize];
        ((label as usize) < user.order, user.operands.iter().all(|operand| operand.labels.contains(&label)))
    };
    layout.windows(2).filter(|pair| role(&pair[0]) != role(&pair[1])).count()
}

/// The pairwise steps that are better with their operands reversed, ascending.
pub(super) fn reversed_steps(graph: &Graph, estimates: &[Estimate]) -> Vec<NodeId> {
    let mut users = vec![Vec::new(); graph.nodes.len()];
    for user in graph.nodes.iter().filter(|user| user.op.is_product()) {
        user.operands.iter().enumerate().for_each(|(position, operand)| users[operand.node].push((user, position)));
    }
    let (mut layouts, mut reversed) = (Vec::new(), Vec::new());
    for (id, node) in graph.nodes.iter().enumerate() {
        let mut operands: Vec<_> = node.operands.iter().map(|operand| stored_labels(operand, &layouts)).collect();
        if let (Op::Product, [a, b]) = (&node.op, &operands[..]) {
            let sparse = node.operands.iter().all(|operand| !estimates[operand.node].dense);
            let penalty = |first: &Vec<Label>, second: &Vec<Label>| {
                let layout = layout_of(node, &[first.clone(), second.clone()]);
                // The sparse kernel reads the first operand by kept rows, and the second by summed ones.
                let leads_kept = |labels: &[Label]| labels.first().is_some_and(|&label| (label as usize) < node.order);
                let sorts = usize::from(sparse && !leads_kept(first)) + usize::from(sparse && leads_kept(second));
                let copies: usize = users[id].iter().map(|&(user, position)| breaks(user, position, &layout)).sum();
                let as_written =
                    |(_, output): &(String, Operand)| layout.iter().map(|&m| output.labels[m as usize]).is_sorted();
                (
                    sorts,
                    copies,
                    graph.outputs.iter().filter(|output| output.1.node == id && !as_written(output)).count(),
                )
            };
            if penalty(b, a) < penalty(a, b) {
                operands.reverse();
                reversed.push(id);
            }
        }
        layouts.push(layout_of(node, &operands));
    }
    reversed
}

/// The pairwise steps whose order is most likely to matter.
pub fn worth_timing(graph: &Graph, estimates: &[Estimate], settings: Settings) -> Vec<NodeId> {
    let time = |id: NodeId| {
        Prices::new(settings)
            .step(&graph[id], &estimate::of_operands(&graph[id].operands, estimates), &estimates[id])
            .nanoseconds
    };
    let mut pairs: Vec<_> =
        graph.ids().filter(|&id| graph[id].op == Op::Product && graph[id].operands.len() == 2).collect();
    pairs.sort_by(|&a, &b| time(b).total_cmp(&time(a)));
    pairs.truncate(MOST_TIMED);
    pairs
}

/// A sorted list of steps, with one added or taken out.
pub fn toggled(steps: &[NodeId], step: NodeId) -> Vec<NodeId> {
    let mut steps = steps.to_vec();
    match steps.binary_search(&step) {
        Ok(position) => drop(steps.remove(position)),
        Err(position) => steps.insert(position, step),
    }
    steps
}
