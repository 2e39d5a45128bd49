//! The symmetry that every node has for any inputs: what the program declares, and all that follows from that and from
//! the form of its expressions.

use goalc_tensor::symmetry::infer::{self, Use};
use goalc_tensor::{Label, Symmetry};

use super::graph::{Graph, Node, Op, Operand, labels_of};
use super::number::Number;

/// Over the modes of a node's result and, for a product of two, over the labels that it sums.
pub struct Symmetries {
    pub result: Symmetry,
    pub terms: Option<Symmetry>,
}

pub fn of_graph(graph: &Graph) -> Vec<Symmetries> {
    let mut all = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        all.push(of_node(node, &all));
    }
    all
}

fn of_node(node: &Node, earlier: &[Symmetries]) -> Symmetries {
    let (out, scalar) = (node.modes(), Symmetry::none(0));
    let summed = Vec::from_iter(node.order as Label..node.extents.len() as Label);
    let is_diagonal = |operand: &Operand| labels_of([operand]).len() < operand.labels.len();
    let uses =
        node.operands.iter().map(|x| Use { tensor: x.node, symmetry: &earlier[x.node].result, labels: &x.labels });
    let uses: Vec<Use> = uses.collect();
    let result = match (&node.op, &uses[..]) {
        (Op::Input { symmetry: Some(symmetry), .. }, _) => symmetry.clone(),
        _ if node.operands.iter().any(is_diagonal) => Symmetry::none(node.order),
        (Op::Product, &[a, b]) => {
            let both = infer::product([a, b], &out, &summed);
            return Symmetries { result: both.result, terms: Some(both.terms) };
        }
        (Op::Product, &[only]) => {
            let one = Use { tensor: usize::MAX, symmetry: &scalar, labels: &[] };
            // A real one is its own conjugate, but is not known to be. So relations that conjugate are lost.
            infer::product([only, one], &out, &summed).result
        }
        // Large integers that differ may be equal as floats.
        (Op::Sum(coefficients), _)
            if coefficients.iter().all(|coefficient| matches!(coefficient, Number::Float(_))) =>
        {
            let terms = Vec::from_iter(coefficients.iter().map(|coefficient| coefficient.to_f64()).zip(uses));
            infer::sum(&terms, &out, node.shape(), node.dtype)
        }
        (Op::Divide, &[numerator, denominator]) => infer::quotient(numerator, denominator, &out),
        (Op::Apply(function), [argument]) if argument.labels == out => infer::function(*function, argument.symmetry),
        _ => Symmetry::none(node.order),
    };
    Symmetries { result: result.for_type(node.dtype), terms: None }
}
