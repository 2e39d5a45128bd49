//! Finds the entries that no output depends on because a sparse factor further on is zero there, and skips them.

use goalc_tensor::kernel::sweep::{Binary, Step, Sweep};
use goalc_tensor::{Function, Label};

use super::estimate::{self, Estimate};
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
const MASKS_PER_NODE: usize = 8;

/// The sparse operands of a node outside whose entries its other operands do not matter.
fn deciding<'a>(node: &'a Node, estimates: &'a [Estimate]) -> impl Iterator<Item = &'a Operand> {
    let positions = match &node.op {
        Op::Product | Op::Fused => (0..node.operands.len()).collect(),
        Op::Divide => vec![0],
        Op::Apply(_) => (1..node.operands.len()).collect(),
        Op::Sweep(sweep) => estimate::deciding(sweep, node.operands.len()),
        _ => Vec::new(),
    };
    // The kernels themselves skip the tiles that a tensor lacks.
    let is_sparse = |estimate: &Estimate| estimate.density() < DENSEST_MASK && estimate.tiled().is_none();
    let operands = positions.into_iter().map(|position| &node.operands[position]);
    operands.filter(move |mask| !mask.labels.is_empty() && is_sparse(&estimates[mask.node]))
}

/// The operands of a node that zero its result wherever they are zero.
pub(super) fn own_masks<'a>(node: &'a Node, estimates: &'a [Estimate]) -> impl Iterator<Item = &'a Operand> {
    deciding(node, estimates).filter(|_| !matches!(&node.op, Op::Sweep(sweep) if !sweep.otherwise.is_zero()))
}

/// Adds the masks that those of a list were themselves computed from, as `A` is for `A * exp(S)`. The uses of a node may
/// agree on one of these where their own masks differ.
fn add_sources(masks: &mut Vec<Operand>, graph: &Graph, estimates: &[Estimate]) {
    let mut next = 0;
    while let Some(mask) = masks.get(next).filter(|_| masks.len() < 2 * MASKS_PER_NODE).cloned() {
        let node = &graph[mask.node];
        let keeps_zero = match &node.op {
            Op::Apply(function) => function.keeps_zero() && node.operands.len() == 1,
            Op::CompareTo(..) => !node.op.holds_at_zero(),
            Op::Sum(coefficients) => coefficients.len() == 1,
            _ => false,
        };
        let is_sparse = |source: &&Operand| keeps_zero && !estimates[source.node].dense;
        for source in own_masks(node, estimates).chain(node.operands.iter().filter(is_sparse)) {
            if source.labels.iter().all(|&label| (label as usize) < node.order) {
                let source = source.relabel(&mask.labels);
                masks.extend((!masks.contains(&source)).then_some(source));
            }
        }
        next += 1;
    }
}

/// For each node, the masks outside which its value does not matter, under the node's own labels.
///
/// A mask always comes earlier in the graph than what it masks, so no two nodes can excuse each other.
pub(super) fn needs(graph: &Graph, estimates: &[Estimate]) -> Vec<Vec<Operand>> {
    let mut needs: Vec<Option<Vec<Operand>>> =
        graph.is_output().into_iter().map(|output| output.then(Vec::new)).collect();
    for id in graph.ids().rev() {
        let node = &graph[id];
        let mut masks = needs[id].clone().filter(|_| !node.op.changes_extents()).unwrap_or_default();
        masks.extend(deciding(node, estimates).cloned());
        add_sources(&mut masks, graph, estimates);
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
        // A comparison with a threshold is only assumed to be sparse. It has a full row wherever the threshold is zero.
        let is_assumed =
            matches!(graph[id].op, Op::Compare(_)) && graph[id].operands.iter().any(|own| estimates[own.node].dense);
        let unmasked = if is_assumed { 1.0 } else { estimates[id].density() };
        let worthwhile = |mask: &&Operand| {
            let density = estimates[mask.node].density();
            density < DENSEST_ENTRY_MASK
                && LEAST_MASK_GAIN * density < unmasked
                && graph[id].elements() <= LARGEST_ENTRY_BLOCK * graph[mask.node].elements()
        };
        let can_be_masked = match &graph[id].op {
            // A mask would have a maximum visit the zeros of a sparse operand one by one.
            Op::Sweep(sweep) => sweep.otherwise.is_zero() && (sweep.conditions > 0 || graph[id].op.is_additive()),
            op => !op.changes_extents(),
        };
        needs[id].iter().find(worthwhile).filter(|_| can_be_masked)
    };
    let masks: Vec<Option<&Operand>> = graph.ids().map(chosen).collect();
    rewrite(graph, |builder, id, mut operands, values| {
        let node = &graph[id];
        let Some(mask) = masks[id] else { return builder.copy(node, operands) };
        let pattern = pattern(builder, values[mask.node].relabel(&mask.labels));
        let masked = match node.op {
            Op::Sweep(ref sweep) => {
                operands.push(pattern);
                let op = Op::Sweep(with_mask(sweep.clone(), operands.len() - 1));
                return builder.add(op, operands, &node.modes(), node.dtype, node.drops);
            }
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

/// A sweep that leaves out the points at which a new last operand, of ones and zeros, is zero.
fn with_mask(mut sweep: Sweep, mask: usize) -> Sweep {
    if sweep.conditions > 0 {
        sweep.conditions += 1;
    } else {
        let (value, mask) = (sweep.formula.steps.len() - 1, sweep.formula.add(Step::Operand(mask)));
        sweep.formula.add(Step::Binary(Binary::Times, mask, value));
    }
    sweep
}

/// Ones where `mask` is not zero.
fn pattern(builder: &mut Builder, mask: Operand) -> Operand {
    let (labels, dtype) = (labels_of([&mask]), builder.graph[mask.node].dtype);
    let distinct = builder.product(vec![mask], &labels, dtype);
    let ones = Function::Nonzero;
    builder.add(Op::Apply(ones), vec![distinct], &labels, ones.result_type(dtype), false)
}
