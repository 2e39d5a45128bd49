//! The backend for several ranks, each of which runs the engine on its share of every tensor.

use std::ops::Range;

use goalc_base::Result;
use goalc_planner::ir::graph::{Graph, Node, NodeId};
use goalc_planner::plan::stage::Stage;
use goalc_planner::plan::{Observed, Steps};
use goalc_tensor::kernel::sweep::Sweep;
use goalc_tensor::kernel::{Comparison, Support};
use goalc_tensor::{DType, Function, Label, Symmetry, Tensor};

use super::backend::{Backend, Identity, Labelled, Outline, Tiling};
use super::fallbacks::Fallbacks;
use super::loops::Room;
use super::operation::plain_coefficients;
use super::{Device, shared_loops};
use crate::distribute::Span;
use crate::{Distributed, Ranks};

/// How many steps ahead a layout is chosen for.
const FORESIGHT: usize = 4;

/// The engine plans as for one machine with the memory of all ranks, so sizes count the fullest rank once for each.
pub(super) struct OnRanks<'a> {
    pub ranks: &'a mut Ranks,
    pub drop_below: f64,
    unwanted: Vec<Label>,
    pub device: Device,
    fallbacks: Fallbacks,
    /// The span, in a trace, of the node that is being computed.
    step: Option<Span>,
}

impl<'a> OnRanks<'a> {
    /// Under a memory limit, `transit` is what messages and copies of operands may take on a rank.
    pub fn new(ranks: &'a mut Ranks, drop_below: f64, transit: Option<u64>, device: Device) -> Self {
        ranks.limit_transit(transit);
        Self { ranks, drop_below, unwanted: Vec::new(), device, fallbacks: Fallbacks::default(), step: None }
    }
}

/// For how many steps a cut of a node's mode can stay as it is. A sum over it ends that, unless it leaves little to add.
fn lifetime(graph: &Graph, node: NodeId, mode: usize, foresight: usize) -> usize {
    let elements = |node: NodeId| graph[node].shape().iter().map(|&extent| extent as f64).product::<f64>();
    let uses =
        graph.ids().skip(node + 1).flat_map(|user| graph[user].operands.iter().map(move |operand| (user, operand)));
    let of_use = |(user, label): (NodeId, usize)| match label < graph[user].order {
        _ if foresight == 0 => 0,
        true => 1 + lifetime(graph, user, label, foresight - 1),
        false if 8.0 * elements(user) < elements(node) => foresight,
        false => 0,
    };
    let labels =
        uses.filter(|(_, operand)| operand.node == node).map(|(user, operand)| (user, operand.labels[mode] as usize));
    labels.take(FORESIGHT).map(of_use).min().unwrap_or(foresight)
}

impl Backend for OnRanks<'_> {
    type Value = Distributed;
    const JOINS_SWEEPS: bool = false;

    fn identity(value: &Distributed) -> Identity {
        value.identity()
    }

    fn outline(&self, value: &Distributed) -> Outline {
        Outline {
            shape: value.shape().to_vec(),
            dtype: value.dtype(),
            dense: value.is_dense(),
            stored: value.size().stored,
            bytes: value.size().most_bytes.saturating_mul(self.ranks.size() as u64),
            tiles: value.tile_map().cloned(),
            is_estimate: value.is_uncounted(),
        }
    }

    fn prepare(
        &mut self,
        name: &str,
        value: &Distributed,
        symmetry: Option<&Symmetry>,
        tiling: Tiling,
    ) -> Result<Distributed> {
        match (tiling, symmetry) {
            (Tiling::Undone, _) => self.ranks.checked(name, value, symmetry),
            (Tiling::Kept, None) => Ok(value.clone()),
            _ => self.ranks.with_tiles(name, value, symmetry),
        }
    }

    fn are_finite(&mut self, values: &[&Distributed]) -> Result<bool> {
        self.ranks.are_finite(values)
    }

    fn nnz(&mut self, value: &Distributed) -> Result<u64> {
        self.ranks.nnz(value)
    }

    fn histogram(&mut self, value: &Distributed, mode: usize, bins: usize) -> Result<Vec<u64>> {
        self.ranks.histogram(value, mode, bins)
    }

    fn gather(&mut self, value: &Distributed) -> Result<Tensor> {
        self.ranks.gather(value)
    }

    fn has_values(&self) -> bool {
        !self.ranks.is_forecast()
    }

    fn free_memory(&mut self) -> Result<u64> {
        let share = if self.ranks.size() > 1 { goalc_planner::plan::Settings::PLANNED_SHARE } else { 1.0 };
        Ok((self.ranks.free_memory()? as f64 * share * self.ranks.size() as f64) as u64)
    }

    /// The ranks add up their work only when the run ends.
    fn multiply_adds(&mut self) -> Result<u64> {
        Ok(0)
    }

    /// Beyond what the plan leaves it, an operation may take half of the room for what is in transit.
    fn limit(&mut self, bytes: Option<u64>) {
        let reserve = self.ranks.transit.unwrap_or(0) / 2;
        self.ranks.limit(bytes.map(|bytes| bytes / self.ranks.size() as u64 + reserve));
    }

    fn release(&mut self, value: Distributed) {
        self.ranks.release(value);
    }

    fn drop_caches(&mut self) {
        self.ranks.forget();
    }

    fn remarks(&mut self) -> Vec<String> {
        self.fallbacks.note(self.ranks.take_obstacles());
        std::mem::take(&mut self.fallbacks.remarks)
    }

    fn end_stage(&mut self) {
        self.step = None;
        self.ranks.end_stage();
    }

    fn share_out_loops(
        &mut self,
        (steps, stage): (&Steps, &Stage),
        wholes: &[Option<Distributed>],
        room: Room,
        slices: Option<&[Range<u64>]>,
    ) -> Result<Option<(Vec<Distributed>, Observed)>> {
        shared_loops::run(self, steps, stage, wholes, room, slices)
    }

    fn anticipate(&mut self, graph: &Graph, node: NodeId) {
        self.step = None;
        self.step = self.ranks.span(|| graph.name(node));
        if self.device == Device::Cuda {
            self.fallbacks.note(self.ranks.take_obstacles());
            self.fallbacks.step = Some(graph.name(node));
            #[cfg(feature = "cuda")]
            self.fallbacks.note(goalc_tensor::kernel::cuda::unsuitable(&graph[node].extents));
        }
        let modes = if graph[node].op.is_product() { graph[node].order } else { 0 };
        let lifetimes: Vec<usize> = (0..modes).map(|mode| lifetime(graph, node, mode, FORESIGHT)).collect();
        let longest = lifetimes.iter().copied().max().unwrap_or(0);
        self.unwanted =
            (0..).zip(lifetimes).filter(|&(_, lifetime)| lifetime < longest).map(|(label, _)| label).collect();
    }

    fn constant(&mut self, value: Tensor) -> Result<Distributed> {
        Ok(self.ranks.everywhere(value))
    }

    fn zeros(&mut self, shape: &[u64], dtype: DType, dense: bool) -> Result<Distributed> {
        if dense { self.ranks.dense_zeros(shape, dtype) } else { Ok(Distributed::zeros(shape, dtype)) }
    }

    fn cast(&mut self, value: &Distributed, dtype: DType) -> Result<Distributed> {
        self.ranks.cast(value, dtype)
    }

    /// Only a memory limit is worth a round to count an array's zeros.
    fn compact(&mut self, value: &Distributed) -> Result<Distributed> {
        self.ranks.compact(value, self.ranks.transit.is_some())
    }

    fn prune(&mut self, value: &Distributed) -> Result<Distributed> {
        self.ranks.prune(value, self.drop_below)
    }

    fn slice(&mut self, value: &Distributed, mode: usize, range: Range<u64>) -> Result<Distributed> {
        self.ranks.slice(value, mode, range)
    }

    fn concatenate(&mut self, pieces: &[Distributed], mode: usize) -> Result<Distributed> {
        self.ranks.concatenate(pieces, mode)
    }

    fn add_block(&mut self, whole: &mut Distributed, origin: &[u64], piece: &Distributed) -> Result<()> {
        self.ranks.add_block(whole, origin, piece)
    }

    fn broadcast(
        &mut self,
        (value, labels): Labelled<Distributed>,
        out: &[Label],
        shape: &[u64],
    ) -> Result<Distributed> {
        self.ranks.broadcast(value, labels, out, shape)
    }

    fn product(&mut self, operands: &[Labelled<Distributed>], out: &[Label], drops: bool) -> Result<Distributed> {
        self.ranks.product(operands, out, &self.unwanted, if drops { self.drop_below } else { 0.0 })
    }

    fn sweep(&mut self, sweep: &Sweep, operands: &[Labelled<Distributed>], out: &[Label]) -> Result<Distributed> {
        self.ranks.sweep(sweep, operands, out)
    }

    fn on_tiles(
        &mut self,
        node: &Node,
        operands: &[Labelled<Distributed>],
        shape: &[u64],
    ) -> Result<Option<Distributed>> {
        match plain_coefficients(&node.op) {
            Some(coefficients) => self.ranks.combine_tiles(Some(&coefficients), operands, &node.modes(), shape),
            None if node.op == goalc_planner::ir::graph::Op::Divide => {
                self.ranks.combine_tiles(None, operands, &node.modes(), shape)
            }
            None => Ok(None),
        }
    }

    fn scale(&mut self, value: &Distributed, factor: f64) -> Result<Distributed> {
        self.ranks.scale(value, factor)
    }

    fn sum(&mut self, terms: &[Distributed]) -> Result<Distributed> {
        self.ranks.sum(terms)
    }

    fn divide(&mut self, numerator: &Distributed, denominator: &Distributed) -> Result<Distributed> {
        self.ranks.divide(numerator, denominator)
    }

    fn compare(
        &mut self,
        comparison: Comparison,
        left: &Distributed,
        right: &Distributed,
        support: Support,
    ) -> Result<Distributed> {
        self.ranks.compare(comparison, left, right, support)
    }

    fn apply(&mut self, function: Function, value: &Distributed) -> Result<Distributed> {
        self.ranks.apply(function, value, Support::Everywhere)
    }

    fn apply_to_nonzeros(&mut self, function: Function, value: &Distributed) -> Result<Distributed> {
        self.ranks.apply(function, value, Support::Nonzeros)
    }
}
