//! Finds the entries that no output depends on because a sparse factor further on is zero there, and skips them.

use goalc_tensor::{Function, Label};

use super::estimate::Estimate;
use crate::ir::builder::{Builder, rewrite};
use crate::ir::graph::{Graph, Node, NodeId, Op, Operand, labels_of};
use crate::ir::number::Number;

/// A factor this dense saves too little to be worth following.
const DENSEST_MASK: f64 = 0.7;
/// Below this density, working entry by entry beats dense kernels.
const DENSEST_ENTRY_MASK: f64 = 0.1;
/// If each entry of a mask covers more elements than this, skipping whole blocks in a loop is better.
const LARGEST_ENTRY_BLOCK: f64 = 256.0;
/// A node is restricted to a mask's entries only if it is this many times as dense, which repays listing them.
const LEAST_MASK_GAIN: f64 = 4.0;
const MASKS_PER_NODE: usize = 4;

/// The operands of a node that zero its result wherever they are zero.
pub(super) fn own_masks<'a>(node: &'a Node, estimates: &'a [Estimate]) -> impl Iterator<Item = &'a Operand> {
    let annihilating = match node.op {
        Op::Product | Op::Fused => &node.operands[..],
        Op::Divide => &node.operands[..1],
        Op::Apply(_) => &node.operands[1..],
        _ => &[],
    };
    // The kernels themselves skip the tiles that a tensor lacks.
    let is_sparse = |estimate: &Estimate| estimate.density() < DENSEST_MASK && estimate.tiled().is_none();
    annihilating.iter().filter(move |mask| !mask.labels.is_empty() && is_sparse(&estimates[mask.node]))
}

/// For each node, the masks outside which its value does not matter, under the node's own labels.
///
/// A mask always comes earlier in the graph than what it masks, so no two nodes can excuse each other.
pub(super) fn needs(graph: &Graph, estimates: &[Estimate]) -> Vec<Vec<Operand>> {
    let mut needs: Vec<Option<Vec<Operand>>> =
        graph.is_output().into_iter().map(|output| output.then(Vec::new)).collect();
    for id in graph.ids().rev() {
        let node = &graph[id];
        let mut masks = needs[id].clone().filter(|_| !matches!(node.op, Op::Window(_))).unwrap_or_default();
        masks.extend(own_masks(node, estimates).cloned());
        for operand in node.operands.iter().filter(|operand| !graph[operand.node].is_input()) {
            let translate = |mask: &Operand| {
                let mode = |label| operand.labels.iter().position(|own| own == label).map(|mode| mode as Label);
                Some(Operand { node: mask.node, labels: mask.labels.iter().map(mode).collect::<Option<_>>()? })
            };
            let offered = masks.iter().filter(|mask| mask.node < operand.node).filter_map(translate);
            let offered: Vec<Operand> = offered.take(MASKS_PER_NODE).collect();
            needs[operand.node].get_or_insert_with(|| offered.clone()).retain(|mask| offered.contains(mask));
        }
    }
    needs.into_iter().map(Option::unwrap_or_default).collect()
}

/// Computes nodes only at the entries of a very sparse mask, as in `A[i,j] * exp(U[i,k] * V[j,k])`.
pub(super) fn restrict(graph: &Graph, estimates: &[Estimate]) -> Graph {
    let needs = needs(graph, estimates);
    let chosen = |id: NodeId| {
        let worthwhile = |mask: &&Operand| {
            let density = estimates[mask.node].density();
            density < DENSEST_ENTRY_MASK
                && LEAST_MASK_GAIN * density < estimates[id].density()
                && graph[id].elements() <= LARGEST_ENTRY_BLOCK * graph[mask.node].elements()
        };
        needs[id].iter().find(worthwhile).filter(|_| !matches!(graph[id].op, Op::Window(_)))
    };
    let masks: Vec<Option<&Operand>> = graph.ids().map(chosen).collect();
    rewrite(graph, |builder, id, mut operands, values| {
        let node = &graph[id];
        let Some(mask) = masks[id] else { return builder.copy(node, operands) };
        let pattern = pattern(builder, values[mask.node].relabel(&mask.labels));
        let masked = match node.op {
            Op::Sum(_) | Op::Compare(_) => operands.len(),
            Op::Apply(function) if !function.keeps_zero() && operands.len() == 1 => {
                operands.push(pattern.clone());
                0
            }
            Op::Product | Op::Fused => {
                operands.push(pattern);
                return builder.add(Op::Product, operands, &node.modes(), node.dtype, node.drops);
            }
            _ => 1,
        };
        for (operand, old) in operands.iter_mut().zip(&node.operands).take(masked) {
            if masks[old.node].is_none_or(|inner| inner.relabel(&old.labels) != *mask) {
                let (factors, dtype) = (vec![operand.clone(), pattern.clone()], builder.graph[operand.node].dtype);
                *operand = builder.product(factors.clone(), &labels_of(&factors), dtype);
            }
        }
        // A comparison that holds for zeros would be dense outside the mask. Its opposite is zero there.
        if let Some(opposite) = node.op.negated().filter(|_| node.op.holds_at_zero()) {
            let fails = builder.elementwise(opposite, operands, node.dtype);
            let difference = Op::Sum(vec![Number::ONE, Number::MINUS_ONE]);
            return builder.add(difference, vec![pattern, fails], &node.modes(), node.dtype, node.drops);
        }
        builder.copy(node, operands)
    })
}

/// Ones where `mask` is not zero.
fn pattern(builder: &mut Builder, mask: Operand) -> Operand {
    let (labels, dtype) = (labels_of([&mask]), builder.graph[mask.node].dtype);
    let distinct = builder.product(vec![mask], &labels, dtype);
    let ones = Function::Nonzero;
    builder.add(Op::Apply(ones), vec![distinct], &labels, ones.result_type(dtype), false)
}
