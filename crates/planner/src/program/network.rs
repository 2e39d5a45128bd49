//! A program that is one plain product of tensors, as the network that [`crate::network`] searches an order for.

use goalc_base::{Error, Result};
use goalc_tensor::{DType, Label};
use hashbrown::HashSet;

use super::syntax::{Access, Atom, Factor, Term};
use super::{InputTypes, Program};
use crate::Network;
use crate::ir::builder::Builder;
use crate::ir::graph::{Graph, Node, Op, Operand};

/// One product with its operands in written order, in both forms.
pub struct PlainProduct {
    pub network: Network,
    pub graph: Graph,
    /// The name of each label of the graph's product.
    pub labels: Vec<String>,
}

/// The factors of an expression that is one term, be it under `sum` or not.
fn plain_factors(terms: &[Term]) -> Option<&[Factor]> {
    let [Term { negated: false, factors }] = terms else { return None };
    match &factors[..] {
        [Factor { atom: Atom::Sum(_, inner), .. }] => plain_factors(inner),
        factors => Some(factors),
    }
}

fn plain_access(factor: &Factor) -> Option<&Access> {
    match &factor.atom {
        Atom::Tensor(access)
            if !factor.divides && access.subscripts.iter().all(|at| at.range.is_none() && at.gather.is_none()) =>
        {
            Some(access)
        }
        _ => None,
    }
}

impl Program {
    /// `input` must know every input, with shapes that agree.
    #[doc(hidden)]
    pub fn plain_product(&self, input: InputTypes, drops: bool) -> Result<PlainProduct> {
        let other = || Error::usage("only a program that is one product of different tensors is a network");
        let [statement] = self.needed()[..] else { return Err(other()) };
        let factors = plain_factors(&statement.terms).filter(|_| statement.threshold.is_none()).ok_or_else(other)?;
        let mut labels: Vec<String> = statement.indices.iter().map(|index| index.text.clone()).collect();
        let (order, mut builder, mut seen) = (labels.len(), Builder::default(), HashSet::new());
        let (mut operands, mut inputs, mut extents) = (Vec::new(), Vec::new(), vec![0; order]);
        for factor in factors {
            let Access { name, subscripts, .. } =
                plain_access(factor).filter(|a| seen.insert(&a.name.text)).ok_or_else(other)?;
            let (shape, dtype) = input(&name.text).ok_or_else(|| self.unknown_name(&name.text))?;
            let indices: Vec<String> = subscripts.iter().filter_map(|at| at.index.clone()).collect();
            let mut number = |(index, &extent): (&String, &u64)| {
                let label = labels.iter().position(|known| known == index).unwrap_or_else(|| {
                    labels.push(index.clone());
                    extents.push(0);
                    labels.len() - 1
                });
                extents[label] = extent;
                label as Label
            };
            let own = indices.iter().zip(&shape).map(&mut number).collect();
            inputs.push(indices.clone());
            let symmetry = self.symmetry_for(&name.text, &shape, dtype)?;
            let input = Op::Input { name: name.text.clone(), indices, symmetry };
            let node = builder.shaped(input, Vec::new(), &shape, dtype).node;
            operands.push(Operand { node, labels: own });
        }
        let sizes: Vec<_> = labels.iter().cloned().zip(extents.iter().map(|&extent| extent.max(1))).collect();
        let network = Network::new(&inputs, &labels[..order], &sizes)?;
        let mut graph = builder.graph;
        let declared = |id| self.declared_type(&graph.name(id)).unwrap_or(graph[id].dtype);
        let dtype = graph.ids().map(declared).reduce(DType::promote).ok_or_else(other)?;
        let product = Node { op: Op::Product, operands, order, extents, dtype, drops };
        graph.outputs.push((statement.name.text.clone(), Operand { node: graph.nodes.len(), labels: product.modes() }));
        graph.names.push(Some(statement.name.text.clone()));
        graph.nodes.push(product);
        Ok(PlainProduct { network, graph, labels })
    }
}
