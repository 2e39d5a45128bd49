//! The distributive law, in both directions. `passes` tries the rewrites that are offered here, and keeps those that pay.
//!
//! Distributing `t * (V + a * b)` into `t * V + t * a * b` lets the search for an order find that the sum is never
//! needed. Factoring `a * x + a * y` into `a * (x + y)` saves a product.

use goalc_tensor::Label;

use super::estimate::Estimate;
use super::order::EXACT_OPERANDS;
use crate::ir::builder::{Builder, rewrite};
use crate::ir::graph::{Graph, Node, NodeId, Op, Operand, labels_of};
use crate::ir::number::Number;

/// A sum of more terms is not distributed, and is not searched for common factors.
const MOST_TERMS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Rewrite {
    /// Multiplies a product's other factors into the terms of the sum that is this operand.
    Distribute { product: NodeId, operand: usize },
    /// Takes out of two terms of a sum the factor that is these operands of theirs.
    Factor { sum: NodeId, terms: [usize; 2], shared: [usize; 2] },
}

impl Rewrite {
    pub fn node(self) -> NodeId {
        match self {
            Self::Distribute { product: node, .. } | Self::Factor { sum: node, .. } => node,
        }
    }
}

/// The coefficients of a sum that may be moved across a product.
fn movable_coefficients(node: &Node) -> Option<&[Number]> {
    let Op::Sum(coefficients) = &node.op else { return None };
    let is_movable = |coefficient: &Number| coefficient.is_moderate(node.dtype) && !coefficient.is_zero();
    Some(&coefficients[..]).filter(|all| (2..=MOST_TERMS).contains(&all.len()) && all.iter().all(is_movable))
}

/// The rewrites that may pay, the most promising first. Sparse tensors are left alone, as their sizes are too uncertain.
pub(super) fn candidates(graph: &Graph, estimates: &[Estimate]) -> Vec<Rewrite> {
    let (uses, mut found) = (graph.uses(), Vec::new());
    for (id, node) in graph.nodes.iter().enumerate() {
        let is_own = |operand: &Operand| {
            let inner = &graph[operand.node];
            uses[operand.node] == 1 && !inner.drops && inner.dtype == node.dtype
        };
        let is_dense = |node: &Node| node.operands.iter().all(|operand| estimates[operand.node].dense);
        if !is_dense(node) {
            continue;
        }
        if node.op == Op::Product && (2..EXACT_OPERANDS).contains(&node.operands.len()) {
            for (operand, sum) in node.operands.iter().enumerate().filter(|(_, operand)| is_own(operand)) {
                let sum = &graph[sum.node];
                let are_whole = sum.operands.iter().all(|term| term.labels.len() == sum.order);
                if movable_coefficients(sum).is_some() && are_whole && is_dense(sum) && sum.elements() > node.elements()
                {
                    found.push((sum.elements(), Rewrite::Distribute { product: id, operand }));
                }
            }
        } else if movable_coefficients(node).is_some() {
            let is_pair = |term: &usize| {
                let inner = &graph[node.operands[*term].node];
                is_own(&node.operands[*term]) && inner.op == Op::Product && inner.operands.len() == 2 && is_dense(inner)
            };
            let pairs = Vec::from_iter((0..node.operands.len()).filter(is_pair));
            let choices = pairs.iter().flat_map(|&b| pairs.iter().take_while(move |&&a| a < b).map(move |&a| [a, b]));
            for terms in choices {
                let is_common = |shared: &[usize; 2]| common_factor(graph, node, terms, *shared).is_some();
                let shared = [[0, 0], [0, 1], [1, 0], [1, 1]].into_iter().find(is_common);
                let points: f64 = graph[node.operands[terms[0]].node].extents.iter().map(|&e| e as f64).product();
                found.extend(shared.map(|shared| (points.sqrt(), Rewrite::Factor { sum: id, terms, shared })));
            }
        }
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.into_iter().map(|(_, rewrite)| rewrite).collect()
}

/// The factor that two terms share, and the other factor of each. They have the sum's labels, and then labels for what
/// is summed, which are numbered by their modes in the shared factor.
fn common_factor(graph: &Graph, sum: &Node, terms: [usize; 2], shared: [usize; 2]) -> Option<(Operand, [Operand; 2])> {
    let split = |side: usize| {
        let (term, product) = (&sum.operands[terms[side]], &graph[sum.operands[terms[side]].node]);
        let (common, other) = (&product.operands[shared[side]], &product.operands[1 - shared[side]]);
        let summed = |own: Label| Some((sum.order + common.labels.iter().position(|&label| label == own)?) as Label);
        let label = |own: Label| term.labels.get(own as usize).copied().or_else(|| summed(own));
        let labels: Vec<Label> = (0..product.extents.len() as Label).map(label).collect::<Option<_>>()?;
        Some((common.relabel(&labels), other.relabel(&labels)))
    };
    let ((common, first), (again, second)) = (split(0)?, split(1)?);
    let sorted = |operand: &Operand| {
        let mut labels = operand.labels.clone();
        labels.sort_unstable();
        (labels_of([operand]).len() == labels.len()).then_some(labels)
    };
    (common == again && sorted(&first)? == sorted(&second)?).then_some((common, [first, second]))
}

/// The graph with some rewrites, each of another node.
pub(super) fn apply(graph: &Graph, rewrites: &[Rewrite]) -> Graph {
    let uses = graph.uses();
    rewrite(graph, |builder, id, operands, values| {
        let translated = |old: &Operand| values[old.node].relabel(&old.labels);
        let step = Step { graph, builder, node: &graph[id], translated: &translated };
        match rewrites.iter().find(|rewrite| rewrite.node() == id) {
            Some(&Rewrite::Distribute { operand, .. }) => step.distribute(operands, operand, &uses),
            Some(&Rewrite::Factor { terms, shared, .. }) => step.factor(operands, terms, shared),
            None => builder.copy(&graph[id], operands),
        }
    })
}

/// The graph in which a sum takes in the terms of each sum of two that only it uses, with a sign at most. Within loops,
/// every use is a piece of its own, which then need not be written and read again.
pub(super) fn flattened(graph: &Graph) -> Graph {
    let uses = graph.uses();
    rewrite(graph, |builder, id, operands, values| {
        let node = &graph[id];
        let Some(coefficients) = movable_coefficients(node) else { return builder.copy(node, operands) };
        let mut terms = Vec::new();
        for ((&coefficient, old), new) in coefficients.iter().zip(&node.operands).zip(operands) {
            let inner = &graph[old.node];
            let is_taken_in = coefficient.to_f64().abs() == 1.0
                && (inner.operands.len(), inner.dtype, inner.drops) == (2, node.dtype, false)
                && inner.operands.iter().all(|term| term.labels.len() == node.order)
                && uses[old.node] == node.operands.iter().filter(|other| other.node == old.node).count();
            match movable_coefficients(inner).filter(|_| is_taken_in) {
                Some(own) => terms.extend(own.iter().zip(&inner.operands).map(|(own, term)| {
                    (own.times(coefficient, node.dtype), values[term.node].relabel(&term.relabel(&old.labels).labels))
                })),
                None => terms.push((coefficient, new)),
            }
        }
        let (coefficients, operands) = terms.into_iter().unzip();
        builder.add(Op::Sum(coefficients), operands, &node.modes(), node.dtype, node.drops)
    })
}

/// One node of the old graph on its way into the new one.
struct Step<'a> {
    graph: &'a Graph,
    builder: &'a mut Builder,
    node: &'a Node,
    /// An operand in the old graph, as one in the new.
    translated: &'a dyn Fn(&Operand) -> Operand,
}

impl Step<'_> {
    fn distribute(self, mut others: Vec<Operand>, operand: usize, uses: &[usize]) -> Operand {
        let Self { graph, builder, node, translated } = self;
        let (outer_labels, sum) = (&node.operands[operand].labels, &graph[node.operands[operand].node]);
        others.remove(operand);
        let mut terms = Vec::new();
        for term in &sum.operands {
            let (inner, term) = (&graph[term.node], term.relabel(outer_labels));
            // A product that only this sum uses is opened up, also if it is several of its terms.
            let is_opened = inner.op == Op::Product
                && !inner.drops
                && inner.dtype == node.dtype
                && uses[term.node] == sum.operands.iter().filter(|other| other.node == term.node).count()
                && others.len() + inner.operands.len() <= EXACT_OPERANDS;
            let mut factors = others.clone();
            if is_opened {
                let summed = (node.extents.len() as Label..).take(inner.extents.len() - inner.order);
                let labels = Vec::from_iter(term.labels.iter().copied().chain(summed));
                factors.extend(inner.operands.iter().map(|factor| translated(&factor.relabel(&labels))));
            } else {
                factors.push(translated(&term));
            }
            terms.push(builder.product(factors, &node.modes(), node.dtype));
        }
        builder.add(sum.op.clone(), terms, &node.modes(), node.dtype, node.drops)
    }

    fn factor(self, mut operands: Vec<Operand>, terms: [usize; 2], shared: [usize; 2]) -> Operand {
        let Self { graph, builder, node, translated } = self;
        let (common, others) = common_factor(graph, node, terms, shared).expect("the rewrite was offered");
        let mut coefficients = movable_coefficients(node).expect("the rewrite was offered").to_vec();
        let inner = Op::Sum(terms.map(|term| coefficients[term]).to_vec());
        let inner = builder.elementwise(inner, others.iter().map(translated).collect(), node.dtype);
        operands[terms[0]] = builder.product(vec![translated(&common), inner], &node.modes(), node.dtype);
        coefficients[terms[0]] = Number::ONE;
        operands.remove(terms[1]);
        coefficients.remove(terms[1]);
        let op = if operands.len() == 1 { Op::Product } else { Op::Sum(coefficients) };
        builder.add(op, operands, &node.modes(), node.dtype, node.drops)
    }
}
