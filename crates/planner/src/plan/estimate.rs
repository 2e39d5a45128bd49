//! How many entries each tensor will have, from statistics of the inputs.
//!
//! As in a database's estimates of joins, entries are taken to lie at random on the occupied positions of each mode.
//! That is quick enough to price every order of a product, and `sampling` corrects it for the order that is chosen.

use std::sync::Arc;

use goalc_tensor::Label;
use goalc_tensor::kernel::sweep::{Constant, Sweep};
use goalc_tensor::kernel::{Comparison, masked_labels};
use goalc_tensor::storage::tensor::DENSE_FROM;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::tiles::{self, Tiles};
use crate::ir::graph::{Graph, Literal, Node, Op, Operand};

/// What is known or expected of one mode.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Mode {
    pub label: Label,
    pub extent: f64,
    /// How many positions hold any entry.
    pub occupied: f64,
    /// The mean square of the entries at an occupied position, over the squared mean: 1 if they are spread evenly.
    pub skew: f64,
}

/// What is known or expected of a tensor.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub modes: SmallVec<[Mode; 4]>,
    /// Those that are not zero.
    pub entries: f64,
    /// Whether zeros are stored too.
    pub dense: bool,
    #[serde(skip)]
    pub tiles: Option<Arc<Tiles>>,
    /// For an input: whether it stays in a file, from which each step loads the piece that it needs.
    #[serde(skip)]
    pub is_mapped: bool,
}

/// Keeps products of extents finite, so that they can be compared and stored.
const HUGE: f64 = 1e150;

pub(super) fn product(factors: impl Iterator<Item = f64>) -> f64 {
    factors.fold(1.0, |product, factor| (product * factor).min(HUGE))
}

pub(super) fn is_stored_densely(density: f64) -> bool {
    density >= DENSE_FROM
}

impl Estimate {
    /// Entries spread evenly.
    pub fn uniform(shape: &[u64], entries: f64, dense: bool) -> Self {
        let mode = |(&extent, label)| Mode { label, extent: extent as f64, occupied: extent as f64, skew: 1.0 };
        Self { modes: shape.iter().zip(0..).map(mode).collect(), entries, dense, tiles: None, is_mapped: false }
            .settled()
    }

    /// Refines a mode by the counts of entries in equal ranges of it.
    pub fn observe(&mut self, mode: usize, histogram: &[u64]) {
        let counts = histogram.iter().filter(|&&count| count > 0).map(|&count| count as f64);
        let (bins, total, squares) =
            counts.fold((0.0, 0.0, 0.0), |(n, sum, sq), count| (n + 1.0, sum + count, sq + count * count));
        let mode = &mut self.modes[mode];
        if total > 0.0 {
            mode.occupied = (bins * mode.extent / histogram.len() as f64).min(total);
            mode.skew = (bins * squares / (total * total)).max(1.0);
        }
    }

    pub fn elements(&self) -> f64 {
        product(self.modes.iter().map(|mode| mode.extent))
    }

    /// The values that it holds, zeros included.
    pub fn stored(&self) -> f64 {
        match self.tiled() {
            Some(tiles) => self.entries * tiles.stored,
            None if self.dense => self.elements(),
            None => self.entries,
        }
    }

    /// Whether it is one dense array, of which a part is a view.
    pub fn is_array(&self) -> bool {
        self.dense && self.tiled().is_none()
    }

    pub(super) fn is_sparse_matrix(&self) -> bool {
        !self.dense && self.modes.len() == 2 && self.tiled().is_none()
    }

    pub fn density(&self) -> f64 {
        self.entries / self.elements().max(1.0)
    }

    pub fn mode(&self, label: Label) -> Option<&Mode> {
        self.modes.iter().find(|mode| mode.label == label)
    }

    fn occupied(&self) -> f64 {
        product(self.modes.iter().map(|mode| mode.occupied))
    }

    fn settled(mut self) -> Self {
        self.entries = self.entries.min(self.occupied());
        self.modes.iter_mut().for_each(|mode| mode.occupied = mode.occupied.min(self.entries).max(1.0));
        self
    }

    /// The same tensor, now that its entries have been counted.
    pub(super) fn with_entries(mut self, entries: f64) -> Self {
        if entries > self.occupied() {
            self.modes.iter_mut().for_each(|mode| mode.occupied = mode.extent);
        }
        self.entries = entries;
        self.dense = is_stored_densely(self.density());
        self.settled()
    }

    /// The most entries that the product with `other` can have, wherever theirs lie.
    pub(super) fn most_entries_with(&self, other: &Self, result: &Self) -> f64 {
        let by_factor = |factor: &Self| {
            let added = result.modes.iter().filter(|mode| factor.mode(mode.label).is_none());
            factor.entries * product(added.map(|mode| mode.extent))
        };
        by_factor(self).min(by_factor(other)).min(self.entries * other.entries).min(result.elements())
    }

    /// Under an operand's labels. A repeated label takes the diagonal, which is assumed to be full.
    pub fn labelled(&self, labels: &[Label]) -> Self {
        let mut result = Self { modes: SmallVec::new(), tiles: self.tiles.clone(), ..*self };
        for (mode, &label) in self.modes.iter().zip(labels) {
            if result.mode(label).is_none() {
                result.modes.push(Mode { label, ..*mode });
            }
        }
        if result.modes.len() < labels.len() && result.tiles.is_some() {
            return Self { tiles: None, ..result }.settled().beside_tiles();
        }
        result.settled()
    }

    /// The product with `other` before anything is summed. Its entries are the multiplications that are not by zero.
    pub fn times(&self, other: &Self) -> Self {
        let mut modes = self.modes.clone();
        let (mut keys, mut shared, mut affinity) = (1.0, 0, 1.0f64);
        for theirs in &other.modes {
            let Some(ours) = modes.iter_mut().find(|mode| mode.label == theirs.label) else {
                modes.push(*theirs);
                continue;
            };
            keys = HUGE.min(keys * ours.occupied.max(theirs.occupied));
            shared += 1;
            // Busy positions are taken to be the same on both sides, which is the Cauchy-Schwarz bound.
            affinity = affinity.max(1.0 + ((ours.skew - 1.0) * (theirs.skew - 1.0)).sqrt());
            (ours.occupied, ours.skew) = (ours.occupied.min(theirs.occupied), ours.skew.max(theirs.skew));
        }
        if shared > 1 {
            keys = keys.min(self.entries.max(other.entries).max(1.0));
        }
        let bound = self.bound_on(&other.modes).min(other.bound_on(&self.modes));
        let entries = (self.entries * other.entries / keys * affinity).min(bound);
        Self { modes, entries: entries.min(HUGE), dense: self.dense && other.dense, tiles: None, is_mapped: false }
            .settled()
    }

    /// The most entries that a product with this factor can have, if it keeps these modes.
    fn bound_on(&self, modes: &[Mode]) -> f64 {
        self.entries * product(modes.iter().filter(|mode| self.mode(mode.label).is_none()).map(|mode| mode.occupied))
    }

    /// Sums a product of `factors` over the other labels. Entries are taken to fall at random on the occupied positions.
    pub fn summed(&self, keep: impl Fn(Label) -> bool, factors: &[&Self]) -> Self {
        let modes = self.modes.iter().filter(|mode| keep(mode.label)).copied().collect();
        let mut result = Self { modes, tiles: None, ..*self };
        if result.modes.len() < self.modes.len() {
            let (positions, chance) = (result.occupied(), self.entries / self.occupied());
            result.entries = positions * -((-chance.min(1.0)).ln_1p() * (self.occupied() / positions)).exp_m1();
            result.entries = factors.iter().map(|factor| factor.bound_on(&result.modes)).fold(result.entries, f64::min);
        }
        result.dense |= is_stored_densely(result.density());
        result.settled()
    }

    /// The part in which each label has at most the extent that `block` gives it.
    pub fn piece(&self, block: impl Fn(Label) -> Option<f64>) -> Self {
        let mut piece = self.clone();
        for mode in &mut piece.modes {
            if let Some(block) = block(mode.label).filter(|&block| block < mode.extent) {
                piece.entries *= block / mode.extent;
                (mode.occupied, mode.extent) = ((mode.occupied * block / mode.extent).max(1.0), block);
            }
        }
        if let Some(tiles) = self.tiles.as_ref().filter(|_| piece.modes != self.modes) {
            piece.tiles = Some(Arc::new(tiles.piece(|mode| piece.modes[mode].extent < self.modes[mode].extent)));
        }
        piece
    }
}

/// The estimates of a node's operands, under its labels.
pub(super) fn of_operands(operands: &[Operand], estimates: &[Estimate]) -> Vec<Estimate> {
    operands.iter().map(|operand| estimates[operand.node].labelled(&operand.labels)).collect()
}

/// The result, if the operands are the sparse matrices `M[i,j] * A[i,k] * B[k,j]`. It has a value for each entry of `M`.
pub(super) fn of_masked_product(operands: &[&Estimate], keep: impl Fn(Label) -> bool) -> Option<Estimate> {
    let [mask, a, b] =
        <[&Estimate; 3]>::try_from(operands).ok().filter(|all| all.iter().all(|own| own.is_sparse_matrix()))?;
    let [of_mask, of_a, of_b] = [mask, a, b].map(|own| [own.modes[0].label, own.modes[1].label]);
    let [.., summed] = masked_labels(&of_mask, &of_a, &of_b, &[])?;
    (!keep(summed)).then(|| mask.summed(keep, &[]))
}

/// Whether a comparison is like `S[i,j] > least[i]`. Such thresholds are taken to be positive, which keeps zeros zero.
fn is_threshold(comparison: Comparison, values: &Estimate, threshold: &Estimate) -> bool {
    !values.dense && threshold.dense && threshold.modes.len() < values.modes.len() && !comparison.holds(0.0, 1.0)
}

/// The operands of a sweep that leave out the points at which they are zero, or make its formula zero there.
pub(super) fn deciding(sweep: &Sweep, operands: usize) -> Vec<usize> {
    match sweep.conditions {
        0 => (0..operands).filter(|&own| sweep.formula.vanishes(sweep.dtype, &|other| other == own)).collect(),
        conditions => (operands - conditions..operands).collect(),
    }
}

/// The points that a sweep visits, over all of its labels. They count as dense if no sparse operand spares it any.
pub(super) fn swept(node: &Node, sweep: &Sweep, operands: &[Estimate]) -> Estimate {
    // The operands may be pieces.
    let extent =
        |label: usize| operands.iter().find_map(|operand| operand.mode(label as Label)).map_or(1, |m| m.extent as u64);
    let full = Estimate::uniform(&Vec::from_iter((0..node.extents.len()).map(extent)), HUGE, true);
    let sparse = || operands.iter().filter(|operand| !operand.dense);
    let mut needed = Vec::from_iter(deciding(sweep, operands.len()).into_iter().map(|own| &operands[own]));
    needed.retain(|operand| !operand.dense);
    if let Some(points) = needed.into_iter().cloned().reduce(|points, next| points.times(&next)) {
        return points.times(&full);
    }
    // In `minimum(S[i,j], most)` or `S[i,j] ** power`, a scalar is taken to have the sign that keeps zeros zero.
    let vanishes_for = |scalar: i64| {
        let known = |own: &Estimate| if own.dense { own.modes.is_empty().then_some(scalar) } else { Some(0) };
        sweep.formula.vanishes_at(sweep.dtype, &|own| known(&operands[own]).map(Constant::Integer))
    };
    if sweep.conditions > 0 || sparse().next().is_none() || !(vanishes_for(2) || vanishes_for(-2)) {
        return full;
    }
    let density = sparse().map(Estimate::density).sum::<f64>().min(1.0);
    Estimate { entries: density * full.entries, dense: false, ..full }.settled()
}

/// The estimate of a node that is not an input.
pub(super) fn of_node(node: &Node, estimates: &[Estimate]) -> Estimate {
    let operands = of_operands(&node.operands, estimates);
    let full = Estimate::uniform(node.shape(), HUGE, true);
    let is_kept = |label: Label| (label as usize) < node.order;
    let masked = (node.op == Op::Fused).then(|| of_masked_product(&Vec::from_iter(&operands), is_kept)).flatten();
    let mut result = match &node.op {
        Op::Fused if masked.is_some() => masked.unwrap_or(full),
        Op::Constant(Literal::Identity) => return Estimate::uniform(node.shape(), node.extents[0] as f64, false),
        Op::Constant(_) if estimates.iter().take(1).any(|first| first.tiles.is_some()) => return full.beside_tiles(),
        Op::Input { .. } | Op::Constant(_) => return full,
        Op::OneHot(_) => {
            let ones = Estimate::uniform(node.shape(), operands[0].elements(), false);
            return if operands[0].tiles.is_some() { ones.beside_tiles() } else { ones };
        }
        Op::Sweep(sweep) if !sweep.otherwise.is_zero() => full,
        Op::Sweep(sweep) => swept(node, sweep, &operands).summed(|label| (label as usize) < node.order, &[]),
        Op::Window(_) => operands[0].piece(|label| Some(node.extents[label as usize] as f64)),
        Op::Product | Op::Fused => {
            let last_use = |label| operands.iter().rposition(|operand| operand.mode(label).is_some());
            let kept = |label, position| (label as usize) < node.order || last_use(label) > Some(position);
            let mut partial = operands[0].summed(|label| kept(label, 0) || operands.len() > 1, &[]);
            for (position, operand) in operands.iter().enumerate().skip(1) {
                partial = partial.times(operand).summed(|label| kept(label, position), &[&operands[0], operand]);
            }
            partial
        }
        Op::Compare(comparison) if is_threshold(*comparison, &operands[0], &operands[1]) => operands[0].times(&full),
        Op::Compare(comparison) if is_threshold(comparison.swapped(), &operands[1], &operands[0]) => {
            operands[1].times(&full)
        }
        Op::Compare(_) | Op::CompareTo(..) if node.op.holds_at_zero() => return full,
        Op::CompareTo(..) => operands[0].clone(),
        Op::Sum(_) | Op::Compare(_) => {
            let density = operands.iter().map(Estimate::density).sum::<f64>().min(1.0);
            let dense = operands.iter().any(|operand| operand.dense) || is_stored_densely(density);
            let mut sum = Estimate::uniform(node.shape(), density * full.elements(), dense);
            for mode in &mut sum.modes {
                mode.skew = operands.iter().filter_map(|o| o.mode(mode.label)).map(|m| m.skew).fold(1.0, f64::max);
            }
            sum
        }
        Op::Divide => operands[0].times(&full),
        Op::Apply(_) if operands.len() == 2 => operands[1].times(&full),
        Op::Apply(function) if function.keeps_zero() => operands[0].clone(),
        Op::Apply(_) => full,
    };
    result.modes.sort_by_key(|mode| mode.label);
    tiles::of_node(node, &operands, result)
}

/// The estimate of every node. `input` gives that of an input, by name.
pub(super) fn of_graph(graph: &Graph, input: &dyn Fn(&str) -> Estimate) -> Vec<Estimate> {
    let mut estimates = Vec::with_capacity(graph.nodes.len());
    extend(graph, input, &mut estimates);
    estimates
}

/// Adds the estimates of the nodes that have none yet.
pub(super) fn extend(graph: &Graph, input: &dyn Fn(&str) -> Estimate, estimates: &mut Vec<Estimate>) {
    for node in &graph.nodes[estimates.len()..] {
        estimates.push(match &node.op {
            Op::Input { name, .. } => input(name),
            _ => of_node(node, estimates),
        });
    }
}
