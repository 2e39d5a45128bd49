//! Estimates the entries of a large sparse result, for the planner, by computing a few of its slices.
//!
//! Positions along one mode are chosen by systematic sampling, with probabilities in proportion to the terms that each
//! has, so that a hub is never missed. The node is computed at those positions alone, and each slice's entries count as
//! often as the inverse of its probability (the estimator of Horvitz and Thompson, 1952). All of it is ordinary
//! operations of a backend, so it works alike on ranks.

use goalc_base::{ErrorKind, Result};
use goalc_planner::ir::graph::{Graph, NodeId, Op, Operand};
use goalc_planner::plan::estimate::Estimate;
use goalc_tensor::storage::element::Scalar;
use goalc_tensor::storage::forms::coordinates::Coordinates;
use goalc_tensor::{DType, Function, Label, Tensor};

use super::backend::{Backend, Named};
use super::operation::perform;

/// A sample has about this many terms, which take some milliseconds and megabytes, ...
const SAMPLED_TERMS: f64 = 1e6;
/// ... but no fewer positions than this, and no more, which give an error of a few percent.
const POSITIONS: (usize, usize) = (4, 256);
/// Where a single position has more terms than this, a sample would take seconds.
const MOST_TERMS_AT_A_POSITION: f64 = 1e8;
/// The bytes that one operation of a sample may take, beside twice those of the inputs.
const OPERATION_BYTES: u64 = 64 << 20;
/// The most operations that one sample may take.
const MAX_OPERATIONS: usize = 32;
/// A node that is needed whole may be this many times as large as all inputs.
const LARGEST_WHOLE: f64 = 4.0;

/// A position of the sampled mode, and how many positions it stands for.
struct Chosen {
    position: u64,
    weight: f64,
}

/// The entries of a node, given the estimates of the nodes before it. `None` if no cheap sample can tell.
pub(super) fn entries<B: Backend>(
    backend: &mut B,
    graph: &Graph,
    estimates: &[Estimate],
    inputs: &Named<B::Value>,
    node: NodeId,
) -> Result<Option<f64>> {
    let outlines: Vec<_> = inputs.values().map(|value| backend.outline(value)).collect();
    let input_entries = outlines.iter().map(|outline| outline.stored as f64).sum();
    backend.limit(Some(OPERATION_BYTES + 2 * outlines.iter().map(|outline| outline.bytes).sum::<u64>()));
    let estimate = Sampling { backend, graph, estimates, inputs, input_entries }.entries(node);
    backend.limit(None);
    // The remarks are for the run's explanation, of which samples are no part.
    backend.remarks();
    unless_too_large(estimate).map(Option::flatten)
}

fn unless_too_large<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
        other => other.map(Some),
    }
}

/// The mode of an operand that has a label.
fn mode_with(operand: &Operand, label: usize) -> Option<usize> {
    operand.labels.iter().position(|&own| own as usize == label)
}

struct Sampling<'a, B: Backend> {
    backend: &'a mut B,
    graph: &'a Graph,
    estimates: &'a [Estimate],
    inputs: &'a Named<B::Value>,
    input_entries: f64,
}

impl<B: Backend> Sampling<'_, B> {
    fn entries(&mut self, node: NodeId) -> Result<Option<f64>> {
        let shape = self.graph[node].shape();
        let modes = (0..shape.len()).filter(|&mode| self.can_restrict(node, mode, &mut { MAX_OPERATIONS }));
        let Some(mode) = modes.rev().max_by_key(|&mode| shape[mode]) else { return Ok(None) };
        let terms = self.terms(node, mode)?;
        let terms = Terms::new(&self.backend.gather(&terms)?)?;
        if terms.total == 0.0 {
            return Ok(Some(0.0));
        } else if terms.typical > MOST_TERMS_AT_A_POSITION {
            return Ok(None);
        }
        let count = ((SAMPLED_TERMS / terms.typical) as usize).clamp(POSITIONS.0, POSITIONS.1);
        // Later products may make the slices much larger than the terms of the first suggest.
        match unless_too_large(self.count_at(node, mode, &terms.choose(count)))? {
            None if count > POSITIONS.0 => {
                self.count_at(node, mode, &terms.choose((count / 8).max(POSITIONS.0))).map(Some)
            }
            estimate => Ok(estimate),
        }
    }

    fn count_at(&mut self, node: NodeId, mode: usize, chosen: &[Chosen]) -> Result<f64> {
        let slices = self.restricted(node, mode, chosen)?;
        let counts = self.entries_along(&slices, &self.graph[node].modes(), &[mode as Label])?;
        let counts = self.backend.gather(&counts)?.to_dense::<f64>()?;
        Ok(chosen.iter().zip(counts).map(|(chosen, count)| chosen.weight * count).sum())
    }

    /// Whether a node is about as cheap to compute whole as the inputs are to read. `operations` are those left.
    fn is_cheap(&self, id: NodeId, operations: &mut usize) -> bool {
        let (node, Some(estimate)) = (&self.graph[id], self.estimates.get(id)) else { return false };
        let stored = estimate.stored();
        let multiplies = !node.op.changes_extents() && node.extents.len() > node.order && node.operands.len() > 1;
        *operations = operations.saturating_sub(1);
        *operations > 0
            && !multiplies
            && (node.operands.is_empty() || stored <= LARGEST_WHOLE * self.input_entries)
            && node.operands.iter().all(|operand| self.is_cheap(operand.node, operations))
    }

    fn is_cheap_alone(&self, id: NodeId) -> bool {
        self.is_cheap(id, &mut { MAX_OPERATIONS })
    }

    /// Whether some positions of a mode can be computed without the others.
    fn can_restrict(&self, id: NodeId, mode: usize, operations: &mut usize) -> bool {
        if self.is_cheap_alone(id) {
            return self.is_cheap(id, operations);
        }
        let node = &self.graph[id];
        *operations = operations.saturating_sub(1);
        *operations > 0
            && !node.op.changes_extents()
            && node.operands.iter().any(|operand| mode_with(operand, mode).is_some())
            && node.operands.iter().all(|operand| match mode_with(operand, mode) {
                None => self.is_cheap(operand.node, operations),
                Some(own) => {
                    let is_diagonal = operand.labels[own + 1..].contains(&operand.labels[own]);
                    !is_diagonal && self.can_restrict(operand.node, own, operations)
                }
            })
    }

    fn whole(&mut self, id: NodeId) -> Result<B::Value> {
        let node = &self.graph[id];
        if let Op::Input { name, .. } = &node.op {
            return Ok(self.inputs[name].clone());
        }
        let operands = node.operands.iter().map(|operand| self.whole(operand.node)).collect::<Result<Vec<_>>>()?;
        perform(self.backend, node, &Vec::from_iter(&operands), node.drops, false)
    }

    /// The node's value with only the chosen positions along a mode.
    fn restricted(&mut self, id: NodeId, mode: usize, chosen: &[Chosen]) -> Result<B::Value> {
        let node = &self.graph[id];
        if !self.is_cheap_alone(id) {
            let of_operand = |operand: &Operand| match mode_with(operand, mode) {
                Some(own) => self.restricted(operand.node, own, chosen),
                None => self.whole(operand.node),
            };
            let operands = node.operands.iter().map(of_operand).collect::<Result<Vec<_>>>()?;
            return perform(self.backend, node, &Vec::from_iter(&operands), node.drops, false);
        }
        // A product with a matrix that has a one at each chosen position picks those.
        let rows = Vec::from_iter(0..chosen.len() as u64);
        let positions = Vec::from_iter(chosen.iter().map(|chosen| chosen.position));
        let shape = [chosen.len() as u64, node.extents[mode]];
        let picker = Tensor::from_coordinates(&shape, &[&rows, &positions], vec![1.0; chosen.len()])?;
        let (picker, value) = (self.backend.constant(picker.cast(node.dtype)?)?, self.whole(id)?);
        let (labels, row_label) = (node.modes(), node.order as Label);
        let mut out = labels.clone();
        out[mode] = row_label;
        self.backend.product(&[(&picker, &[row_label, mode as Label]), (&value, &labels)], &out, false)
    }

    /// Ones where a value is not zero.
    fn pattern(&mut self, value: &B::Value) -> Result<B::Value> {
        let ones = self.backend.apply(Function::Nonzero, value)?;
        self.backend.cast(&ones, DType::F64)
    }

    /// The nonzeros of a value for each coordinate of the `kept` labels.
    fn entries_along(&mut self, value: &B::Value, labels: &[Label], kept: &[Label]) -> Result<B::Value> {
        let pattern = self.pattern(value)?;
        self.backend.product(&[(&pattern, labels)], kept, false)
    }

    /// A vector along a mode that is positive wherever the node has entries. For a product of two cheap operands it is
    /// the number of terms; other nodes take it over from their operands.
    fn terms(&mut self, id: NodeId, mode: usize) -> Result<B::Value> {
        let (node, label) = (&self.graph[id], [mode as Label]);
        if self.is_cheap_alone(id) {
            let value = self.whole(id)?;
            return self.entries_along(&value, &node.modes(), &label);
        }
        let holders = node.operands.iter().filter_map(|operand| Some((operand, mode_with(operand, mode)?)));
        let holders: Vec<(&Operand, usize)> = holders.collect();
        let is_zero_with_first_holder = match node.op {
            Op::Product | Op::Fused => true,
            Op::Divide => mode_with(&node.operands[0], mode).is_some(),
            Op::Apply(function) => function.keeps_zero(),
            _ => false,
        };
        match &node.operands[..] {
            [a, b] if node.op.is_product() && self.is_cheap_alone(a.node) && self.is_cheap_alone(b.node) => {
                let (holder, other) = if mode_with(a, mode).is_some() { (a, b) } else { (b, a) };
                let mut shared = Vec::from_iter(other.labels.iter().copied().filter(|own| holder.labels.contains(own)));
                shared.sort_unstable();
                shared.dedup();
                let partners = self.whole(other.node)?;
                let partners = self.entries_along(&partners, &other.labels, &shared)?;
                let pattern = self.whole(holder.node)?;
                let pattern = self.pattern(&pattern)?;
                self.backend.product(&[(&pattern, &holder.labels), (&partners, &shared)], &label, false)
            }
            _ if is_zero_with_first_holder => self.terms(holders[0].0.node, holders[0].1),
            operands if matches!(node.op, Op::Sum(_)) && holders.len() == operands.len() => {
                let terms = holders.iter().map(|&(operand, own)| self.terms(operand.node, own));
                let terms = terms.collect::<Result<Vec<_>>>()?;
                self.backend.sum(&terms)
            }
            _ => self.backend.constant(Tensor::filled(&[node.extents[mode]], 1.0)),
        }
    }
}

/// The positions of a mode that have terms, in increasing order, and how many each has.
struct Terms {
    list: Coordinates,
    total: f64,
    /// The terms at a position that is chosen in proportion to them, on average.
    typical: f64,
}

impl Terms {
    fn new(vector: &Tensor) -> Result<Self> {
        let list = vector.coordinates()?.sorted(vector.shape())?;
        let terms = f64::view(&list.values);
        let total: f64 = terms.iter().sum();
        let typical = terms.iter().map(|count| count * count).sum::<f64>() / total;
        Ok(Self { list, total, typical })
    }

    /// The positions in which `count` evenly spaced terms fall.
    fn choose(&self, count: usize) -> Vec<Chosen> {
        let step = self.total / count as f64;
        let (mut passed, mut chosen) = (step / 2.0, Vec::new());
        for (entry, &terms) in f64::view(&self.list.values).iter().enumerate() {
            passed += terms;
            let hits = (passed / step).floor();
            if hits > 0.0 && terms > 0.0 {
                chosen.push(Chosen { position: self.list.indices[0].get(entry), weight: hits * step / terms });
                passed -= hits * step;
            }
        }
        chosen
    }
}
