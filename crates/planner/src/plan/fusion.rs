//! Finds consecutive stages that one kernel can compute row by row, without their intermediate results.
//!
//! A fusion follows from the stages, so it is not saved. It is only an offer: a backend that lacks the kernel, or
//! operands that do not suit it, leave the stages to run one by one.

use std::ops::Range;

use goalc_tensor::kernel::Comparison;
use goalc_tensor::kernel::chain::{COLUMN, Chain, FEATURE, HEAD, LONGEST_DOT, Link, ROW};
use goalc_tensor::kernel::sweep::{Binary, Formula, Reduction, Step, Sweep};
use goalc_tensor::{DType, Label};

use super::estimate::Estimate;
use super::formulas::as_sweep;
use super::stage::Stage;
use crate::ir::graph::{Graph, Node, NodeId, Op, Operand};

/// The most stages of a chain, which keeps its buffers in the cache and this search linear.
const LONGEST_CHAIN: usize = 24;

#[derive(Debug, Clone, PartialEq)]
pub struct Fusion {
    pub stages: Range<usize>,
    pub inputs: Vec<NodeId>,
    /// The nodes of those stages that are outputs, or that later stages read.
    pub results: Vec<NodeId>,
    pub kernel: Kernel,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Kernel {
    Chain(Chain),
    /// `(not M) * A * B`, with the labels of those three and of the result.
    ProductOutside([Vec<Label>; 3], Vec<Label>),
}

pub(super) fn find(graph: &Graph, estimates: &[Estimate], stages: &[Stage]) -> Vec<Fusion> {
    let only_node = |stage: &Stage| {
        let is_plain = stage.loops.is_empty() && stage.tasks.len() == stage.fetched().count() + 1;
        stage.results().next().filter(|&id| is_plain && !graph[id].drops)
    };
    let mut last_use = Vec::from_iter(graph.is_output().into_iter().map(|output| if output { usize::MAX } else { 0 }));
    for (number, stage) in stages.iter().enumerate() {
        stage.fetched().for_each(|node| last_use[node] = last_use[node].max(number));
    }
    let finder = Finder { graph, estimates, nodes: stages.iter().map(only_node).collect(), last_use };
    let (mut fusions, mut next) = (Vec::new(), 0);
    while next < stages.len() {
        let found = finder.product_outside(next).or_else(|| finder.longest_chain(next));
        next = found.as_ref().map_or(next + 1, |fusion| fusion.stages.end);
        fusions.extend(found);
    }
    fusions
}

struct Finder<'a> {
    graph: &'a Graph,
    estimates: &'a [Estimate],
    /// For each stage, its node if it has just one and no loops.
    nodes: Vec<Option<NodeId>>,
    /// For each node, the last stage that reads it.
    last_use: Vec<usize>,
}

impl Finder<'_> {
    fn is_list(&self, node: NodeId) -> bool {
        !self.estimates[node].dense && self.estimates[node].tiled().is_none()
    }

    fn product_outside(&self, first: usize) -> Option<Fusion> {
        let (product, result) = (self.nodes[first]?, (*self.nodes.get(first + 1)?)?);
        let (inner, outer) = (&self.graph[product], &self.graph[result]);
        let (Op::Product, [a, b], Op::Sweep(sweep)) = (&inner.op, &inner.operands[..], &outer.op) else { return None };
        let [mask, factor] = complement_of(sweep)?.map(|operand| &outer.operands[operand]);
        let is_plain = [inner.order, outer.order, outer.extents.len()] == [2; 3]
            && [inner.dtype, sweep.dtype] == [outer.dtype; 2]
            && self.graph[a.node].dtype.promote(self.graph[b.node].dtype) == outer.dtype
            && outer.dtype.promote(self.graph[mask.node].dtype) == outer.dtype;
        let is_used_once = factor.node == product && mask.node != product && self.last_use[product] == first + 1;
        if !is_plain || !is_used_once || ![mask, a, b].iter().all(|operand| self.is_list(operand.node)) {
            return None;
        }
        // The product's summed label is its third, which the result lacks.
        let labels = [&factor.labels[..], &Vec::from_iter(2..inner.extents.len() as Label)].concat();
        let kernel = Kernel::ProductOutside(
            [mask.labels.clone(), a.relabel(&labels).labels, b.relabel(&labels).labels],
            outer.modes(),
        );
        Some(Fusion {
            stages: first..first + 2,
            inputs: vec![mask.node, a.node, b.node],
            results: vec![result],
            kernel,
        })
    }

    /// Any two modes of the first stage's sparse operand may be the rows and the columns.
    fn longest_chain(&self, first: usize) -> Option<Fusion> {
        let node = &self.graph[self.nodes[first]?];
        let is_matrix = |operand: &&Operand| self.is_list(operand.node) && matches!(operand.labels.len(), 2 | 3);
        let seed = node.operands.iter().find(is_matrix).filter(|_| matches!(node.dtype, DType::F32 | DType::F64))?;
        let orders: &[&[Label]] = match seed.labels.len() {
            2 => &[&[COLUMN, ROW], &[ROW, COLUMN]],
            _ => &[&[HEAD, ROW, COLUMN], &[ROW, HEAD, COLUMN], &[ROW, COLUMN, HEAD]],
        };
        let chains = orders.iter().filter_map(|labels| self.chain(first, (seed.node, labels.to_vec())));
        chains.max_by_key(|fusion| fusion.stages.end)
    }

    fn chain(&self, first: usize, (seed, labels): (NodeId, Vec<Label>)) -> Option<Fusion> {
        let values = vec![Value { node: Some(seed), labels, link: None }];
        let mut draft = Draft { finder: self, dtype: self.graph[self.nodes[first]?].dtype, heads: None, values };
        let mut end = first;
        for id in self.nodes[first..].iter().take(LONGEST_CHAIN).map_while(|&id| id) {
            let known = draft.values.len();
            if draft.add(id).is_none() {
                draft.values.truncate(known);
                break;
            }
            end += 1;
        }
        draft.finish(first..end)
    }
}

/// The operands `M` and `P`, if a sweep is `(M == 0) * P`.
fn complement_of(Sweep { formula: Formula { steps }, conditions, .. }: &Sweep) -> Option<[usize; 2]> {
    let (&Step::Binary(Binary::Times, x, y), 0) = (steps.last()?, conditions) else { return None };
    [(x, y), (y, x)].into_iter().find_map(|(test, factor)| match (steps[test], steps[factor]) {
        (Step::Binary(Binary::Compare(Comparison::EQUAL), mask, zero), Step::Operand(factor)) => {
            match (steps[mask], steps[zero]) {
                (Step::Operand(mask), Step::Constant(zero)) if zero.is_zero() => Some([mask, factor]),
                _ => None,
            }
        }
        _ => None,
    })
}

/// An input of a chain, or a step.
struct Value {
    /// None for the product of a step's other factors.
    node: Option<NodeId>,
    labels: Vec<Label>,
    link: Option<Link>,
}

impl Value {
    fn has(&self, label: Label) -> bool {
        self.labels.contains(&label)
    }

    fn is_at_entries(&self) -> bool {
        self.has(ROW) && self.has(COLUMN)
    }
}

/// A chain whose inputs and steps are numbered together, as they are met.
struct Draft<'a> {
    finder: &'a Finder<'a>,
    dtype: DType,
    heads: Option<u64>,
    values: Vec<Value>,
}

impl Draft<'_> {
    /// Adds a node's step, if it can be one.
    fn add(&mut self, id: NodeId) -> Option<()> {
        let node = &self.finder.graph[id];
        let sweep = as_sweep(self.finder.graph, node).filter(|own| [own.dtype, node.dtype] == [self.dtype; 2])?;
        let roles = self.roles(node)?;
        let operands = node.operands.iter().map(|operand| self.operand(operand.relabel(&roles)));
        let operands = operands.collect::<Option<Vec<_>>>()?;
        let (labels, reduced) = roles.split_at(node.order);
        let is_at_entries = |operand: usize| self.values[operands[operand]].is_at_entries();
        let stays_on_pattern = match sweep.conditions {
            0 => sweep.reduction == Reduction::Sum && sweep.formula.vanishes(self.dtype, &is_at_entries),
            conditions => (operands.len() - conditions..operands.len()).any(is_at_entries),
        };
        let link = match reduced {
            _ if !labels.contains(&ROW) => return None,
            _ if roles.contains(&FEATURE) => self.product(node, &operands, reduced)?,
            [] if sweep.conditions == 0 && (stays_on_pattern || !labels.contains(&COLUMN)) => {
                Link::Map(sweep.formula, operands)
            }
            [COLUMN] if stays_on_pattern => Link::Fold(sweep, operands),
            _ => return None,
        };
        self.values.push(Value { node: Some(id), labels: labels.to_vec(), link: Some(link) });
        Some(())
    }

    /// The chain's label for each of a node's. Its steps and sparse matrices so far fix some, and the rest follow.
    fn roles(&mut self, node: &Node) -> Option<Vec<Label>> {
        let mut roles = vec![None; node.extents.len()];
        for operand in &node.operands {
            let is_fixed =
                |value: &&Value| value.node == Some(operand.node) && (value.link.is_some() || value.is_at_entries());
            for (&label, &role) in
                operand.labels.iter().zip(self.values.iter().find(is_fixed).map_or(&[][..], |own| &own.labels))
            {
                if *roles[label as usize].get_or_insert(role) != role {
                    return None;
                }
            }
        }
        let column = roles.iter().position(|&role| role == Some(COLUMN));
        let sums_column = node.op.is_product() && column.is_some_and(|column| column >= node.order);
        let is_on_list = |label: usize| {
            node.operands.iter().any(|own| {
                own.labels.contains(&(label as Label)) && own.labels.len() == 3 && self.finder.is_list(own.node)
            })
        };
        let guess =
            |label: usize| if label >= node.order || sums_column && !is_on_list(label) { FEATURE } else { HEAD };
        let roles =
            Vec::from_iter(roles.into_iter().enumerate().map(|(label, role)| role.unwrap_or_else(|| guess(label))));
        let are_distinct = (0..roles.len()).all(|label| !roles[..label].contains(&roles[label]));
        let heads = roles.iter().position(|&role| role == HEAD).map(|label| node.extents[label]);
        (are_distinct && heads.is_none_or(|heads| *self.heads.get_or_insert(heads) == heads)).then_some(roles)
    }

    /// The number of an operand that has the chain's labels. It becomes an input if it is new.
    fn operand(&mut self, Operand { node, labels }: Operand) -> Option<usize> {
        let dtype = self.finder.graph[node].dtype;
        // A conversion must not round a condition to zero.
        if dtype != DType::I64 && dtype.promote(self.dtype) != self.dtype {
            return None;
        }
        if let Some(known) = self.values.iter().position(|own| own.node == Some(node) && own.labels == labels) {
            return Some(known).filter(|&known| !matches!(self.values[known].link, Some(Link::Sums(_))));
        }
        let input = Value { node: Some(node), labels, link: None };
        (!input.is_at_entries() || self.finder.is_list(node) && !input.has(FEATURE)).then(|| {
            self.values.push(input);
            self.values.len() - 1
        })
    }

    /// A product that has features: dot products or weighted sums.
    fn product(&mut self, node: &Node, operands: &[usize], reduced: &[Label]) -> Option<Link> {
        let (vectors, factors): (Vec<usize>, Vec<usize>) =
            operands.iter().partition(|&&own| self.values[own].has(FEATURE));
        if !node.op.is_product() || !factors.iter().any(|&own| self.values[own].is_at_entries()) {
            return None;
        }
        let with = |label: Label| vectors.iter().copied().find(|&own| self.values[own].has(label));
        let (of_rows, of_columns) = (with(ROW), with(COLUMN)?);
        match (reduced, vectors.len()) {
            ([FEATURE], 2) if node.extents[node.order] <= LONGEST_DOT as u64 => {
                Some(Link::Dots([self.joined(factors), of_rows?, of_columns]))
            }
            ([COLUMN], 1) => Some(Link::Sums([self.joined(factors), of_columns])),
            _ => None,
        }
    }

    /// The product of some values, at the entries.
    fn joined(&mut self, factors: Vec<usize>) -> usize {
        if let [only] = factors[..] {
            return only;
        }
        let mut formula = Formula::identity();
        (1..factors.len()).fold(0, |product, next| {
            let next = formula.add(Step::Operand(next));
            formula.add(Step::Binary(Binary::Times, product, next))
        });
        let mut labels = vec![ROW, COLUMN];
        labels.extend(factors.iter().any(|&own| self.values[own].has(HEAD)).then_some(HEAD));
        self.values.push(Value { node: None, labels, link: Some(Link::Map(formula, factors)) });
        self.values.len() - 1
    }

    /// The chain, if it gains anything: if a later step of it reads the values that an earlier one has for each entry.
    fn finish(mut self, stages: Range<usize>) -> Option<Fusion> {
        let Finder { graph, last_use, nodes, .. } = self.finder;
        let is_read = |id: NodeId| {
            nodes[stages.clone()].iter().flatten().any(|&user| graph[user].operands.iter().any(|own| own.node == id))
        };
        let steps = || self.values.iter().filter(|value| value.link.is_some());
        // A first step on the pattern alone, such as `A != 0`, is better kept from one call to the next.
        let starts_plainly =
            steps().next().is_some_and(|own| matches!(own.link, Some(Link::Map(..))) && !own.has(HEAD));
        if starts_plainly || !steps().any(|value| value.is_at_entries() && value.node.is_some_and(is_read)) {
            return None;
        }
        let mut order = Vec::from_iter(0..self.values.len());
        order.sort_by_key(|&value| self.values[value].link.is_some());
        let mut chain = Chain { dtype: self.dtype, labels: Vec::new(), links: Vec::new(), results: Vec::new() };
        let (mut inputs, mut results) = (Vec::new(), Vec::new());
        for (number, &value) in order.iter().enumerate() {
            let Value { node, labels, link } = &mut self.values[value];
            chain.labels.push(std::mem::take(labels));
            let Some(mut link) = link.take() else {
                inputs.extend(*node);
                continue;
            };
            link.operands_mut().iter_mut().for_each(|old| *old = order.iter().position(|own| own == old).unwrap_or(0));
            chain.links.push(link);
            if let Some(id) = node.filter(|&id| last_use[id] >= stages.end) {
                chain.results.push(number);
                results.push(id);
            }
        }
        Some(Fusion { stages, inputs, results, kernel: Kernel::Chain(chain) })
    }
}
