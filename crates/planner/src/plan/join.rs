//! Joins chains of products into single ones, so that the search for an order can see across statements.
//!
//! In `C = 2 * A * B; y = C * x`, a coefficient stands between the two products, and joining them moves it outwards.
//! That is done only where it is safe: see [`Joiner::movable_coefficient`].

use goalc_tensor::{DType, Label};
use hashbrown::HashSet;

use super::order::EXACT_OPERANDS;
use crate::ir::builder::{Builder, rewrite};
use crate::ir::graph::{Graph, Node, NodeId, Op, Operand};
use crate::ir::number::Number;

/// Splices each product that is used once, or is in `repeated`, into its users.
///
/// A product grows only as far as the exact search reaches, so the order that was written is never lost.
pub(super) fn join(graph: &Graph, repeated: &[NodeId]) -> Graph {
    let uses = graph.uses();
    let mut joiner = Joiner { spliceable: HashSet::new() };
    rewrite(graph, |builder, id, operands, _| {
        let node = &graph[id];
        let value = match node.op.is_product() {
            true => joiner.product(builder, node, operands, uses[id] == 1),
            false => builder.copy(node, operands),
        };
        if uses[id] == 1 || repeated.contains(&id) {
            joiner.spliceable.insert(value.node);
        }
        value
    })
}

struct Joiner {
    /// The nodes of the new graph whose users may take their operands in their place.
    spliceable: HashSet<NodeId>,
}

impl Joiner {
    /// Adds a product, with the factors of its operands in place of the operands that can be spliced.
    fn product(&mut self, builder: &mut Builder, node: &Node, operands: Vec<Operand>, is_used_once: bool) -> Operand {
        let mut factors = Vec::new();
        let mut coefficient = Number::ONE;
        let mut next_label = node.extents.len() as Label;
        let mut waiting: Vec<Operand> = operands.into_iter().rev().collect();
        while let Some(operand) = waiting.pop() {
            let inner = &builder.graph[operand.node];
            let others = factors.len() + waiting.len();
            let fits = inner.operands.len() == 1 || others == 0 || others + inner.operands.len() <= EXACT_OPERANDS;
            let merged = self
                .movable_coefficient(&builder.graph, operand.node, node.dtype)
                .map(|own| own.times(coefficient, node.dtype))
                .filter(|merged| fits && merged.is_moderate(node.dtype));
            let Some(merged) = merged else {
                factors.push(operand);
                continue;
            };
            coefficient = merged;
            // The labels that the inner product sums over get numbers of their own.
            let summed = (inner.extents.len() - inner.order) as Label;
            let labels: Vec<Label> = operand.labels.iter().copied().chain(next_label..next_label + summed).collect();
            next_label += summed;
            waiting.extend(inner.operands.iter().rev().map(|factor| factor.relabel(&labels)));
        }
        let modes = node.modes();
        if coefficient == Number::ONE {
            return builder.add(Op::Product, factors, &modes, node.dtype, node.drops);
        }
        let product = builder.product(factors, &modes, node.dtype);
        if is_used_once {
            self.spliceable.insert(product.node);
        }
        builder.add(Op::Sum(vec![coefficient.for_type(node.dtype)]), vec![product], &modes, node.dtype, node.drops)
    }

    fn can_splice(&self, graph: &Graph, id: NodeId, dtype: DType) -> bool {
        self.spliceable.contains(&id) && graph[id].dtype == dtype && !graph[id].drops
    }

    /// The coefficient that splicing a node into a product of this type would move outwards, if it may be spliced.
    ///
    /// Moving a sign or an integer is exact. Moving a float changes where a product overflows or underflows, so it
    /// is done only for a moderate one, and only if that frees the factors of another product for reordering.
    fn movable_coefficient(&self, graph: &Graph, id: NodeId, dtype: DType) -> Option<Number> {
        if !self.can_splice(graph, id, dtype) {
            return None;
        }
        match (&graph[id].op, &graph[id].operands[..]) {
            (Op::Product | Op::Fused, _) => Some(Number::ONE),
            (Op::Sum(coefficients), [scaled]) => {
                let coefficient = coefficients[0];
                let is_exact = dtype == DType::I64 || coefficient.to_f64().abs() == 1.0;
                let frees_factors = graph[scaled.node].op.is_product() && self.can_splice(graph, scaled.node, dtype);
                let may_move = is_exact || frees_factors && coefficient.is_moderate(dtype);
                (may_move && !coefficient.is_zero()).then_some(coefficient)
            }
            _ => None,
        }
    }
}
