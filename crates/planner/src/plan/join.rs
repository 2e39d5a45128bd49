//! Joins chains of products into single ones, so that the search for an order can see across statements.

use goalc_tensor::Label;
use hashbrown::HashSet;

use super::order::EXACT_OPERANDS;
use crate::ir::builder::rewrite;
use crate::ir::graph::{Graph, NodeId, Number, Op, Operand};

/// Splices each product that is used once, or is in `repeated`, into its users, and moves coefficients outwards.
///
/// A product grows only as far as the exact search reaches, so the order that was written is never lost.
pub(super) fn join(graph: &Graph, repeated: &[NodeId]) -> Graph {
    let uses = graph.uses();
    let mut spliceable = HashSet::new();
    rewrite(graph, |builder, id, operands, _| {
        let node = &graph[id];
        let mut value;
        if node.op.is_product() {
            let (mut factors, mut coefficient) = (Vec::new(), 1.0);
            let mut next_label = node.extents.len() as Label;
            let mut waiting: Vec<Operand> = operands.into_iter().rev().collect();
            while let Some(operand) = waiting.pop() {
                let inner = &builder.graph[operand.node];
                let count = factors.len() + waiting.len() + inner.operands.len();
                let fits = inner.operands.len() == 1 || count <= EXACT_OPERANDS || factors.len() + waiting.len() == 0;
                let scale = match &inner.op {
                    Op::Sum(coefficients) if coefficients.len() == 1 => Some(coefficients[0].0),
                    op => op.is_product().then_some(1.0),
                };
                let joins = fits && spliceable.contains(&operand.node) && inner.dtype == node.dtype && !inner.drops;
                match scale.filter(|scale| joins && (scale * coefficient).is_normal()) {
                    Some(scale) => {
                        coefficient *= scale;
                        let summed = (inner.extents.len() - inner.order) as Label;
                        let labels: Vec<Label> =
                            operand.labels.iter().copied().chain(next_label..next_label + summed).collect();
                        next_label += summed;
                        waiting.extend(inner.operands.iter().rev().map(|factor| factor.relabel(&labels)));
                    }
                    None => factors.push(operand),
                }
            }
            let modes = node.modes();
            value = builder.add(Op::Product, factors, &modes, node.dtype, node.drops && coefficient == 1.0);
            if coefficient != 1.0 {
                if uses[id] == 1 {
                    spliceable.insert(value.node);
                }
                value = builder.add(Op::Sum(vec![Number(coefficient)]), vec![value], &modes, node.dtype, node.drops);
            }
        } else {
            value = builder.copy(node, operands);
        }
        if uses[id] == 1 || repeated.contains(&id) {
            spliceable.insert(value.node);
        }
        value
    })
}
