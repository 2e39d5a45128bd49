//! Sums whose terms repeat under permutations of their indices, as that of the (T) correction does.
//!
//! If the terms stay the same however the indices `i`, `j` and `k` are permuted, loops over those need only visit
//! `i >= j >= k`, and count each visit as often as it has different orders. Often only one factor of the terms has the
//! symmetry. The other can then be replaced by its mean over all the permutations, which leaves the sum as it is.

use goalc_tensor::symmetry::Relation;
use goalc_tensor::{DType, Label, Symmetry};

use crate::ir::builder::rewrite;
use crate::ir::graph::{Graph, Node, NodeId, Op, Operand};
use crate::ir::number::Number;
use crate::ir::symmetry::{self, Symmetries};

/// Whether a group permutes some modes among themselves in every way.
pub(super) fn permutes_freely(symmetry: &Symmetry, modes: &[usize]) -> bool {
    let exchanges = |pair: &[usize]| {
        let wanted = |mode: usize| pair.iter().position(|&own| own == mode).map_or(mode, |place| pair[1 - place]);
        symmetry.relations().iter().any(|relation| modes.iter().all(|&mode| relation.source(mode) == wanted(mode)))
    };
    modes.len() > 1 && modes.windows(2).all(exchanges)
}

/// The sets of modes that a group permutes in every way.
pub(super) fn free_sets(symmetry: &Symmetry) -> Vec<Vec<usize>> {
    let sets = (0..symmetry.order()).map(|mode| (mode, symmetry.related(mode)));
    sets.filter(|(mode, set)| *mode == set[0] && permutes_freely(symmetry, set)).map(|(_, set)| set).collect()
}

/// The graph in which each sum over all indices of two factors has both as symmetric as the more symmetric one.
/// None if there is no such sum to change.
pub(super) fn symmetrised(graph: &Graph) -> Option<Graph> {
    let is_dot = |node: &Node| {
        let has_all = |operand: &Operand| operand.labels.len() == node.extents.len() && is_distinct(&operand.labels);
        let is_pair = node.op == Op::Product && node.operands.len() == 2 && node.operands.iter().all(has_all);
        is_pair && node.order == 0 && node.extents.len() > 1 && node.dtype != DType::I64
    };
    if !graph.nodes.iter().any(is_dot) {
        return None;
    }
    let symmetries = symmetry::of_graph(graph);
    let mean =
        |id: NodeId| Some(&graph[id]).filter(|node| is_dot(node)).and_then(|node| mean(graph, &symmetries, node));
    let means: Vec<Option<Mean>> = graph.ids().map(mean).collect();
    means.iter().any(Option::is_some).then(|| {
        rewrite(graph, |builder, id, mut operands, values| {
            if let Some(Mean { replaced, terms }) = &means[id] {
                let coefficients = terms.iter().map(|&(coefficient, _)| Number::Float(coefficient)).collect();
                let terms = terms.iter().map(|(_, term)| values[term.node].relabel(&term.labels)).collect();
                operands[*replaced] = builder.elementwise(Op::Sum(coefficients), terms, graph[id].dtype);
            }
            builder.copy(&graph[id], operands)
        })
    })
}

fn is_distinct(labels: &[Label]) -> bool {
    (0..labels.len()).all(|mode| !labels[..mode].contains(&labels[mode]))
}

/// The sum that takes the place of one factor, under the product's labels.
struct Mean {
    replaced: usize,
    terms: Vec<(f64, Operand)>,
}

fn mean(graph: &Graph, symmetries: &[Symmetries], node: &Node) -> Option<Mean> {
    let group_of = |operand: &Operand| {
        let mut modes = Vec::from_iter(0..operand.labels.len());
        modes.sort_by_key(|&mode| operand.labels[mode]);
        symmetries[operand.node].result.subgroup(|relation| !relation.phase.conjugates).permuted(&modes)
    };
    let groups = [group_of(&node.operands[0]), group_of(&node.operands[1])];
    let replaced = usize::from(groups[0].size() >= groups[1].size());
    let (group, factor) = (&groups[1 - replaced], &node.operands[replaced]);
    // Loops will be over the shortest of the indices, so that their pieces are long in the others.
    let looped = free_sets(group).into_iter().min_by_key(|set| node.extents[set[0]])?;
    if groups[replaced].implies(group) {
        return None;
    }
    let inner = &graph[factor.node];
    let written: Vec<(f64, Operand)> = match &inner.op {
        Op::Sum(coefficients)
            if !inner.drops
                && inner.dtype == node.dtype
                && coefficients.iter().all(|coefficient| coefficient.is_moderate(node.dtype))
                && inner.operands.iter().all(|term| term.labels.len() == inner.order) =>
        {
            let terms = inner.operands.iter().map(|term| term.relabel(&factor.labels));
            coefficients.iter().map(|coefficient| coefficient.to_f64()).zip(terms).collect()
        }
        _ => vec![(1.0, factor.clone())],
    };
    let mut terms: Vec<(f64, Operand)> = Vec::new();
    for (relation, (coefficient, term)) in group.relations().iter().flat_map(|r| written.iter().map(move |t| (r, t))) {
        let labels = Vec::from_iter(term.labels.iter().map(|&label| relation.source(label as usize) as Label));
        let first = &written.iter().find(|(_, other)| other.node == term.node)?.1.labels;
        // Of a term's spellings, the one is taken that has the looped indices where they were first written. All terms
        // of one tensor then need the same piece of it.
        let spelling = |own: &Relation| {
            let labels = Vec::from_iter(own.image(&labels));
            let moved = labels.iter().zip(first).filter(|(new, old)| new != old && looped.contains(&(**old as usize)));
            (moved.count(), labels, own.phase.negates)
        };
        let own_relations = symmetries[term.node].result.relations().iter().filter(|own| !own.phase.conjugates);
        let (_, labels, negates) = own_relations.map(spelling).min()?;
        let signed = if negates ^ relation.phase.negates { -coefficient } else { *coefficient };
        let term = Operand { node: term.node, labels };
        match terms.iter_mut().find(|(_, known)| *known == term) {
            Some((sum, _)) => *sum += signed,
            None => terms.push((signed, term)),
        }
    }
    terms.retain(|(sum, _)| *sum != 0.0);
    terms.iter_mut().for_each(|(sum, _)| *sum /= group.size() as f64);
    (!terms.is_empty()).then_some(Mean { replaced, terms })
}
