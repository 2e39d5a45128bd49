//! The backend for several ranks, each of which runs the engine on its share of every tensor.

use std::ops::Range;
use std::path::Path;

use goalc_base::Result;
use goalc_base::digest;
use goalc_planner::ir::graph::{Graph, NodeId};
use goalc_planner::plan::Settings;
use goalc_planner::program::GivenShape;
use goalc_planner::{Plan, Program};
use goalc_tensor::kernel::sweep::Sweep;
use goalc_tensor::kernel::{Comparison, Support};
use goalc_tensor::{DType, Function, Label, Symmetry, Tensor};

use super::backend::{Backend, Labelled, Named, Outline, Tiling};
use super::{Device, Engine, Evaluation, Inputs, execute, structure};
use crate::{Distributed, FileShare, Ranks};

/// How many steps ahead a layout is chosen for.
const FORESIGHT: usize = 4;

/// The engine plans as for one machine with the memory of all ranks, so sizes count the fullest rank once for each.
struct OnRanks<'a> {
    ranks: &'a mut Ranks,
    drop_below: f64,
    /// What an operation may take on a rank beyond what the plan leaves it.
    reserve: u64,
    unwanted: Vec<Label>,
    device: Device,
    /// The steps that were meant for a GPU and did not run there.
    on_cpu: Vec<String>,
}

/// An engine at work on distributed tensors. All ranks must make the same calls, and all reach the same plan.
pub struct DistributedEngine<'a> {
    engine: Engine,
    backend: OnRanks<'a>,
}

impl Engine {
    /// This engine on some ranks, to each of which its memory limit then applies.
    pub fn on<'a>(&self, ranks: &'a mut Ranks) -> DistributedEngine<'a> {
        let spare =
            if ranks.size() > 1 { (self.settings.own_budget() * (1.0 - Settings::PLANNED_SHARE)) as u64 } else { 0 };
        let (peers, reserve) = (self.settings.memory.map_or(0, |_| ranks.size() - 1), spare / 2);
        let costs = ranks.costs();
        ranks.transit = (peers > 0).then_some(spare);
        DistributedEngine {
            engine: Self { settings: Settings { peers, costs, ..self.settings }, device: Device::Cpu, ..self.clone() },
            backend: OnRanks {
                ranks,
                drop_below: self.drop_below,
                reserve,
                unwanted: Vec::new(),
                device: self.device,
                on_cpu: Vec::new(),
            },
        }
    }
}

impl DistributedEngine<'_> {
    /// Ranks that differ in these would hang, or add up the pieces of different results.
    fn ensure_same(&self, program: &Program) -> Result<()> {
        self.backend.ranks.ensure_same(&[
            ("programs", digest(&(Vec::from_iter(program.to_string().lines()), program.outputs()))),
            ("options for the engine", digest(&format!("{:?}", (self.engine.settings, self.engine.drop_below)))),
        ])
    }

    /// As [`Inputs::assemble`].
    pub fn assemble(
        &mut self,
        program: &Program,
        files: Vec<(String, FileShare)>,
    ) -> Result<Vec<(String, Distributed)>> {
        self.ensure_same(program)?;
        let shapes = program.shapes(&|name| {
            let (_, share) = files.iter().find(|(known, _)| known == name)?;
            Some(GivenShape { shape: share.shape().to_vec(), stated: share.shape_is_stated() })
        })?;
        let assemble = |(name, share): (String, FileShare)| {
            let shape = shapes.get(&name).map_or(share.shape(), Vec::as_slice).to_vec();
            let value = self.backend.ranks.assemble_shares(share, &shape)?;
            Ok((name, self.backend.compact(&value)?))
        };
        files.into_iter().map(assemble).collect()
    }

    /// Each rank keeps its share of inputs of which every rank has the whole.
    pub fn share_out(&mut self, inputs: &Inputs) -> Result<Vec<(String, Distributed)>> {
        let mut inputs: Vec<_> = inputs.tensors.iter().collect();
        inputs.sort_by_key(|input| input.0);
        inputs
            .into_iter()
            .map(|(name, tensor)| Ok((name.clone(), self.backend.ranks.share_out(tensor.clone())?)))
            .collect()
    }

    /// The whole of every result, on every rank.
    pub fn gather(&mut self, results: Evaluation<Distributed>) -> Result<Evaluation> {
        results.try_map(|value| self.backend.ranks.gather(&value))
    }

    /// As [`Engine::plan`], from statistics that the ranks share.
    pub fn plan(&mut self, program: &Program, inputs: &[(String, Distributed)]) -> Result<Plan> {
        self.ensure_same(program)?;
        self.engine.plan_on(&mut self.backend, program, &named(inputs))
    }

    /// As [`Engine::read_plan`].
    pub fn read_plan(&mut self, path: &Path, program: &Program, inputs: &[(String, Distributed)]) -> Result<Plan> {
        self.ensure_same(program)?;
        self.backend.ranks.ensure_same(&[("plans", digest(&std::fs::read(path).ok()))])?;
        self.engine.read_plan_on(&mut self.backend, path, program, &named(inputs))
    }

    /// As [`Engine::run`]. The results stay distributed.
    pub fn run(&mut self, plan: &Plan, inputs: Vec<(String, Distributed)>) -> Result<Evaluation<Distributed>> {
        self.run_part(plan, inputs, None)
    }

    /// As [`Engine::run_slices`].
    pub fn run_slices(
        &mut self,
        plan: &Plan,
        inputs: Vec<(String, Distributed)>,
        slices: &[Range<u64>],
    ) -> Result<Evaluation<Distributed>> {
        self.run_part(plan, inputs, super::chosen_slices(plan, slices)?.as_deref())
    }

    fn run_part(
        &mut self,
        plan: &Plan,
        inputs: Vec<(String, Distributed)>,
        slices: Option<&[Range<u64>]>,
    ) -> Result<Evaluation<Distributed>> {
        let plan = self.engine.limited(&plan.without_tiles())?;
        self.backend.ranks.compute_on(self.backend.device)?;
        self.backend.ranks.explain();
        let inputs = inputs.into_iter().collect();
        let _limit = Engine::enter_limit(&self.backend, plan.0.settings, &inputs);
        let finished = structure::ready(&mut self.backend, &plan, inputs, slices.is_none())
            .and_then(|(plan, inputs)| execute(&mut self.backend, &plan, inputs, slices, &mut Default::default()));
        self.backend.limit(None);
        finished.map(Evaluation::new)
    }
}

fn named(inputs: &[(String, Distributed)]) -> Named<Distributed> {
    inputs.iter().cloned().collect()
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

    fn outline(&self, value: &Distributed) -> Outline {
        let (shape, dtype, totals) = (value.shape().to_vec(), value.dtype(), value.totals());
        Outline {
            shape,
            dtype,
            dense: value.is_dense(),
            stored: totals.stored,
            bytes: totals.most_bytes * self.ranks.size() as u64,
            tiles: None,
        }
    }

    fn prepare(
        &mut self,
        name: &str,
        value: &Distributed,
        symmetry: Option<&Symmetry>,
        _: Tiling,
    ) -> Result<Distributed> {
        symmetry.into_iter().try_for_each(|symmetry| self.ranks.ensure_symmetry(name, value, symmetry))?;
        Ok(value.clone())
    }

    fn is_finite(&mut self, value: &Distributed) -> Result<bool> {
        self.ranks.largest(value).map(f64::is_finite)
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

    fn free_memory(&mut self) -> Result<u64> {
        let share = if self.ranks.size() > 1 { Settings::PLANNED_SHARE } else { 1.0 };
        Ok((self.ranks.free_memory()? as f64 * share * self.ranks.size() as f64) as u64)
    }

    fn multiply_adds(&mut self) -> Result<u64> {
        Ok(self.ranks.multiply_adds().iter().sum())
    }

    fn limit(&mut self, bytes: Option<u64>) {
        self.ranks.limit(bytes.map(|bytes| bytes / self.ranks.size() as u64 + self.reserve));
    }

    fn drop_caches(&mut self) {
        self.ranks.stop_reusing();
    }

    fn remarks(&mut self) -> Vec<String> {
        [std::mem::take(&mut self.on_cpu), self.ranks.explain()].concat()
    }

    fn anticipate(&mut self, graph: &Graph, node: NodeId) {
        #[cfg(feature = "cuda")]
        if self.device == Device::Cuda {
            let step = &graph[node];
            let is_product = step.op.is_product() && step.operands.len() > 1;
            let obstacle = goalc_tensor::kernel::cuda::unsuitable(&step.extents, step.dtype)
                .or((!is_product).then_some("ranks send only products to their GPUs"));
            let remark = obstacle.map(|obstacle| format!("{} runs on the CPU, because {obstacle}", graph.name(node)));
            self.on_cpu.extend(remark.filter(|remark| !self.on_cpu.contains(remark)));
        }
        let modes = if graph[node].op.is_product() { graph[node].order } else { 0 };
        let lifetimes: Vec<usize> = (0..modes).map(|mode| lifetime(graph, node, mode, FORESIGHT)).collect();
        let longest = lifetimes.iter().copied().max().unwrap_or(0);
        self.unwanted =
            (0..).zip(lifetimes).filter(|&(_, lifetime)| lifetime < longest).map(|(label, _)| label).collect();
    }

    fn constant(&mut self, value: Tensor) -> Result<Distributed> {
        self.ranks.replicated(value)
    }

    fn zeros(&mut self, shape: &[u64], dtype: DType, dense: bool) -> Result<Distributed> {
        if dense { self.ranks.dense_zeros(shape, dtype) } else { Ok(Distributed::zeros(shape, dtype)) }
    }

    fn cast(&mut self, value: &Distributed, dtype: DType) -> Result<Distributed> {
        if value.dtype() == dtype {
            Ok(value.clone())
        } else {
            self.ranks.map(value, dtype, &|_, tensor| tensor.cast(dtype))
        }
    }

    fn compact(&mut self, value: &Distributed) -> Result<Distributed> {
        self.ranks.compact(value)
    }

    fn prune(&mut self, value: &Distributed) -> Result<Distributed> {
        let least = self.drop_below;
        self.ranks.map(value, value.dtype(), &|cx, tensor| cx.clone().drop_below(least).prune(tensor))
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

    fn scale(&mut self, value: &Distributed, factor: f64) -> Result<Distributed> {
        let dtype = goalc_tensor::Context::new().scale(&Tensor::zeros(&[], value.dtype()), factor)?.dtype();
        if factor == 1.0 {
            Ok(value.clone())
        } else {
            self.ranks.map(value, dtype, &|cx, tensor| cx.scale(tensor, factor))
        }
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
        self.ranks.apply(function, value)
    }

    fn apply_to_nonzeros(&mut self, function: Function, value: &Distributed) -> Result<Distributed> {
        self.ranks.map(value, function.result_type(value.dtype()), &|cx, tensor| cx.apply_to_nonzeros(function, tensor))
    }
}
