//! Joins elementwise nodes into the formula of one sweep, so that they are computed only at the points that it visits.
//!
//! That is needed under a reduction such as `min(k: A[i,k] + B[k,j] where ...)`, and where an expression such as
//! `relu(S - 1)` is sparse but a part of it is not. On one CPU it also makes any chain on a sparse tensor a single pass.

use goalc_tensor::DType;
use goalc_tensor::kernel::sweep::{Binary, Formula, Step, Sweep};
use hashbrown::{HashMap, HashSet};

use super::cost::Prices;
use super::estimate::{self, Estimate};
use super::settings::Settings;
use super::steps::Plan;
use super::{join, masks, order};
use crate::ir::builder::{Builder, rewrite};
use crate::ir::graph::{Graph, Literal, Node, NodeId, Op, Operand, labels_of};
use crate::ir::number::Number;

/// The most nodes of one formula, which keeps its steps in the cache and this pass linear.
const MOST_NODES: usize = 32;
/// A node with the same number of elements as a sweep has points, within this factor, is worth joining to it if it has
/// no other use. With other uses it is computed again only if it is larger by this factor.
const SIZE_RATIO: f64 = 2.0;
/// Single precision holds the positions of an index up to this extent exactly.
const EXACT_POSITIONS: u64 = 1 << f32::MANTISSA_DIGITS;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum When {
    /// Products are left for the search to order, unless a formula saves them a dense operand.
    BeforeOrdering,
    AfterOrdering,
}

pub(super) fn fuse(graph: &Graph, input: &dyn Fn(&str) -> Estimate, settings: Settings, when: When) -> Graph {
    let uses = graph.uses();
    let mut fuser = Fuser { estimates: Vec::new(), shared: HashSet::new(), whole: HashSet::new(), settings, when };
    rewrite(graph, |builder, id, operands, _| {
        let plain = builder.copy(&graph[id], operands);
        estimate::extend(&builder.graph, input, &mut fuser.estimates);
        let value = match fuser.fused(&builder.graph, plain.node) {
            Some(fused) => builder.copy(&fused, fused.operands.clone()).relabel(&plain.labels),
            None => plain,
        };
        fuser.shared.extend((uses[id] > 1).then_some(value.node));
        fuser.whole.extend((!settings.fuse && graph.names[id].is_some()).then_some(value.node));
        value
    })
}

struct Fuser {
    /// These are of the new graph, as are the sets.
    estimates: Vec<Estimate>,
    /// The nodes with several uses.
    shared: HashSet<NodeId>,
    /// The statements that are to be computed whole.
    whole: HashSet<NodeId>,
    settings: Settings,
    when: When,
}

impl Fuser {
    /// A node as a sweep that has taken in some of the nodes before it, if that is better.
    fn fused(&self, graph: &Graph, id: NodeId) -> Option<Node> {
        let node = &graph[id];
        let own = as_sweep(graph, node)?;
        let own = Sweep { dtype: compared_type(graph, node).unwrap_or(own.dtype), ..own };
        let operands = estimate::of_operands(&node.operands, &self.estimates);
        // A product in which no operand has every index belongs to the kernels that reuse their operands.
        let spans_all = |operand: &Estimate| !operand.dense && operand.modes.len() == node.extents.len();
        let sums = node.op.is_product() && node.order < node.extents.len();
        if sums && (self.when == When::BeforeOrdering || !operands.iter().any(spans_all)) {
            return None;
        }
        let before = estimate::swept(node, &own, &operands);
        let points = if before.dense { 0.0 } else { before.entries };
        let mut writer = Writer {
            fuser: self,
            graph,
            dtype: own.dtype,
            points,
            formula: Formula::default(),
            operands: Vec::new(),
            joined: Vec::new(),
        };
        let (arguments, conditions) = node.operands.split_at(node.operands.len() - own.conditions);
        let arguments = Vec::from_iter(arguments.iter().map(|operand| writer.value(operand, false)));
        let value = writer.formula.splice(&own.formula, &arguments);
        let Writer { mut formula, operands, joined, .. } = writer;
        if value + 1 != formula.steps.len() {
            formula.steps.push(formula.steps[value]);
        }
        let (sweep, operands) = (Sweep { formula, ..own }, [&operands, conditions].concat());
        if operands.is_empty() {
            return None;
        }

        let is_sparse = !estimate::swept(node, &sweep, &estimate::of_operands(&operands, &self.estimates)).dense;
        let spares_dense = joined.iter().any(|&inner| self.estimates[inner].dense);
        let is_needed =
            matches!(node.op, Op::Sweep(_)) || is_sparse && self.estimates[id].dense && !sums && spares_dense;
        let is_faster = self.settings.sweeps
            && !self.settings.tiles
            && is_sparse
            && if self.when == When::BeforeOrdering {
                spares_dense
            } else {
                !joined.is_empty() || node.op == Op::Divide
            };
        (is_needed || is_faster).then(|| Node { op: Op::Sweep(sweep), operands, ..node.clone() })
    }
}

/// Writes the formula of one sweep.
struct Writer<'a> {
    fuser: &'a Fuser,
    graph: &'a Graph,
    dtype: DType,
    /// The points that the sweep is known to keep to, or zero.
    points: f64,
    formula: Formula,
    operands: Vec<Operand>,
    joined: Vec<NodeId>,
}

impl Writer<'_> {
    /// The step that has an operand's value. `is_shared` says that what it is a part of has other uses.
    fn value(&mut self, operand: &Operand, is_shared: bool) -> usize {
        let node = &self.graph[operand.node];
        if let Op::Constant(Literal::Filled(number)) = node.op
            && node.order == 0
            && node.dtype == self.dtype
        {
            return self.formula.add(Step::Constant(number.into()));
        }
        let is_shared = is_shared || self.fuser.shared.contains(&operand.node);
        if let Some(inner) = self.joinable(operand.node, is_shared) {
            self.joined.push(operand.node);
            let relabelled = node.operands.iter().map(|own| own.relabel(&operand.labels));
            let arguments = Vec::from_iter(relabelled.map(|own| self.value(&own, is_shared)));
            return self.formula.splice(&inner.formula, &arguments);
        }
        let position = self.operands.iter().position(|known| known == operand).unwrap_or_else(|| {
            self.operands.push(operand.clone());
            self.operands.len() - 1
        });
        self.formula.add(Step::Operand(position))
    }

    fn joinable(&self, id: NodeId, is_shared: bool) -> Option<Sweep> {
        let (node, Fuser { estimates, whole, settings, .. }) = (&self.graph[id], self.fuser);
        let is_elementwise = node.order == node.extents.len() && !node.drops && !whole.contains(&id);
        let inner = as_sweep(self.graph, node).filter(|inner| is_elementwise && inner.conditions == 0)?;
        let is_position = |operand: &Operand| {
            let own = &self.graph[operand.node];
            own.op == Op::Constant(Literal::Positions) && own.extents[0] <= EXACT_POSITIONS
        };
        let has_same_type = match node.op {
            Op::Compare(_) if node.operands.iter().all(is_position) => !self.dtype.is_complex(),
            Op::Compare(_) | Op::CompareTo(..) => inner.dtype == self.dtype,
            _ => inner.dtype == self.dtype && node.dtype == self.dtype,
        };
        // `x == max(i: x)` needs the same bits at both uses. A product may be reordered, and a GPU rounds otherwise.
        let may_be_repeated = !node.op.is_product() && !settings.for_gpu;
        let size = estimates[id].stored();
        let pays = match is_shared {
            true => may_be_repeated && estimates[id].dense && size > SIZE_RATIO * self.points,
            false => SIZE_RATIO * size >= self.points,
        };
        (has_same_type && pays && self.joined.len() < MOST_NODES).then_some(inner)
    }
}

/// The type of what is compared, if a node is an elementwise product of comparisons. That type holds its ones and zeros
/// as well as its own does, and lets the comparisons join its formula.
fn compared_type(graph: &Graph, node: &Node) -> Option<DType> {
    let of_factor = |operand: &Operand| {
        let factor = &graph[operand.node];
        matches!(factor.op, Op::Compare(_) | Op::CompareTo(..)).then(|| graph[factor.operands[0].node].dtype)
    };
    let first =
        of_factor(node.operands.first()?).filter(|_| node.op == Op::Product && node.order == node.extents.len())?;
    node.operands.iter().all(|operand| of_factor(operand) == Some(first)).then_some(first)
}

/// A node's operation as a sweep of the same operands, if it can be one.
pub(super) fn as_sweep(graph: &Graph, node: &Node) -> Option<Sweep> {
    if node.operands.len() > MOST_NODES || node.operands.iter().any(|own| labels_of([own]).len() < own.labels.len()) {
        return None;
    }
    let (count, given) = (node.operands.len(), graph[node.operands.first()?.node].dtype);
    let mut formula = Formula { steps: (0..count).map(Step::Operand).collect() };
    let mut push = |step: Step| {
        formula.steps.push(step);
        formula.steps.len() - 1
    };
    let mut dtype = node.dtype;
    match &node.op {
        Op::Sweep(sweep) => return Some(sweep.clone()),
        Op::Input { .. } | Op::Constant(_) | Op::Window(_) | Op::OneHot(_) => return None,
        Op::Product | Op::Fused => {
            _ = (1..count).fold(0, |product, next| push(Step::Binary(Binary::Times, product, next)))
        }
        Op::Divide => _ = push(Step::Binary(Binary::Over, 0, 1)),
        Op::Sum(coefficients) => {
            let is_single = matches!(dtype, DType::F32 | DType::C64);
            let mut total = None;
            for (term, &coefficient) in coefficients.iter().enumerate() {
                if is_single && !coefficient.is_zero() && !(coefficient.to_f64() as f32).is_normal() {
                    return None;
                }
                let subtracts = coefficient == Number::MINUS_ONE && total.is_some();
                let term = if coefficient == Number::ONE || subtracts {
                    term
                } else {
                    let factor = push(Step::Constant(coefficient.into()));
                    push(Step::Binary(Binary::Times, factor, term))
                };
                let operation = if subtracts { Binary::Minus } else { Binary::Plus };
                total = Some(total.map_or(term, |total| push(Step::Binary(operation, total, term))));
            }
        }
        Op::Apply(function) => {
            dtype = given.promote(dtype);
            let value = push(Step::Apply(*function, 0));
            (1..count).for_each(|pattern| _ = push(Step::Binary(Binary::Times, pattern, value)));
        }
        Op::Compare(comparison) => {
            dtype = given;
            push(Step::Binary(Binary::Compare(*comparison), 0, 1));
        }
        Op::CompareTo(comparison, number) => {
            dtype = given;
            let number = push(Step::Constant((*number).into()));
            push(Step::Binary(Binary::Compare(*comparison), 0, number));
        }
    }
    Some(Sweep::of(formula, dtype))
}

impl Plan {
    /// The steps and their estimates, with a node for each step of a formula that sums or is elementwise.
    #[doc(hidden)]
    pub fn without_formulas(&self) -> (Graph, Vec<Estimate>) {
        let (graph, estimates) = (&self.0.graph, &self.0.estimates);
        if graph.nodes.iter().all(|node| !matches!(node.op, Op::Sweep(_))) {
            return (graph.clone(), estimates.clone());
        }
        let inputs = graph.ids().filter(|&id| graph[id].is_input()).map(|id| (graph.name(id), &estimates[id]));
        let inputs: HashMap<String, &Estimate> = inputs.collect();
        let input = |name: &str| inputs[name].clone();
        let apart = rewrite(graph, |builder, id, operands, _| match &graph[id].op {
            Op::Sweep(sweep) if graph[id].op.is_additive() => {
                let value = step_by_step(builder, sweep, &operands);
                builder.add(Op::Product, vec![value], &graph[id].modes(), graph[id].dtype, graph[id].drops)
            }
            _ => builder.copy(&graph[id], operands),
        });
        let joined = join::join(&apart, &[]);
        let restricted = masks::restrict(&joined, &estimate::of_graph(&joined, &input));
        let ordered = order::order(&restricted, &input, Prices::new(self.0.settings));
        let estimates = estimate::of_graph(&ordered, &input);
        (ordered, estimates)
    }
}

fn step_by_step(builder: &mut Builder, Sweep { formula, dtype, .. }: &Sweep, operands: &[Operand]) -> Operand {
    let mut values: Vec<Operand> = Vec::new();
    for &step in &formula.steps {
        let of = |steps: &[usize]| Vec::from_iter(steps.iter().map(|&step| values[step].clone()));
        let value = match step {
            Step::Operand(operand) => operands[operand].clone(),
            Step::Constant(constant) => builder.constant(constant.into(), *dtype),
            Step::Apply(function, x) => {
                builder.elementwise(Op::Apply(function), of(&[x]), function.result_type(*dtype))
            }
            Step::Binary(binary, x, y) => {
                let op = match binary {
                    Binary::Plus => Op::Sum(vec![Number::ONE; 2]),
                    Binary::Minus => Op::Sum(vec![Number::ONE, Number::MINUS_ONE]),
                    Binary::Times => Op::Product,
                    Binary::Over => Op::Divide,
                    Binary::Compare(comparison) => Op::Compare(comparison),
                    _ => Op::Sweep(Sweep::of(Formula::of(binary), *dtype)),
                };
                builder.elementwise(op, of(&[x, y]), *dtype)
            }
        };
        values.push(builder.converted(value, *dtype));
    }
    values.pop().expect("a formula has a step")
}
