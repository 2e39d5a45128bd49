//! Plans and runs programs on distributed tensors.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use goalc_base::{Result, digest};
use goalc_planner::plan::Settings;
use goalc_planner::program::GivenShape;
use goalc_planner::{Plan, Program};

use super::backend::{Backend, Named};
use super::ranks::OnRanks;
use super::reuse::{CallKey, LastCall};
use super::{Device, Engine, Evaluation, Inputs, execute, shared_loops, structure};
use crate::{Distributed, FileShare, Ranks};

/// A plan whose iterations are shared out is made for this share of one rank's memory. The rest is for that rank's own
/// parts of the inputs, and for receiving the others'.
const MEMORY_OF_SHARED_LOOPS: f64 = 0.8;
/// It is taken if that share of its time is in such loops, and it is at most so much slower than one for all ranks' memory.
const ENOUGH_SHARED: f64 = 0.8;
const MOST_SLOWDOWN: f64 = 1.5;

/// An engine at work on distributed tensors. All ranks must make the same calls, and all reach the same plan.
pub struct DistributedEngine<'a> {
    engine: Engine,
    backend: OnRanks<'a>,
}

impl Engine {
    /// This engine on some ranks, to each of which its memory limit then applies.
    pub fn on<'a>(&self, ranks: &'a mut Ranks) -> DistributedEngine<'a> {
        let peers = self.settings.memory.map_or(0, |_| ranks.size() - 1);
        let transit = (peers > 0).then(|| (self.settings.own_budget() * (1.0 - Settings::PLANNED_SHARE)) as u64);
        let settings = Settings { peers, costs: ranks.costs(), cluster: ranks.site().cluster(), ..self.settings };
        DistributedEngine {
            engine: Self { settings, device: Device::Cpu, ..self.clone() },
            backend: OnRanks::new(ranks, self.drop_below, transit, self.device),
        }
    }
}

impl DistributedEngine<'_> {
    /// Runs a call of the user's, which ends with all ranks agreed on its outcome.
    fn call<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let is_outermost = self.backend.ranks.start_call();
        let outcome = work(self);
        self.backend.limit(None);
        self.backend.ranks.end_call(is_outermost, outcome)
    }

    /// Ranks that differ in these would hang, or add up the pieces of different results.
    fn ensure_same(&mut self, program: &Program) -> Result<()> {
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
        let assemble = |this: &mut Self, (name, share): (String, FileShare)| {
            let shape = shapes.get(&name).map_or(share.shape(), Vec::as_slice).to_vec();
            let value = this.backend.ranks.assemble_shares(share, &shape)?;
            // The tiles take the place of the whole tensor before the next one is assembled.
            let value = this.with_declared_symmetry(program, &name, value)?;
            Ok((name, this.backend.ranks.compact(&value, shape.len() > 1)?))
        };
        self.call(|this| files.into_iter().map(|file| assemble(this, file)).collect())
    }

    pub(super) fn with_declared_symmetry(
        &mut self,
        program: &Program,
        name: &str,
        value: Distributed,
    ) -> Result<Distributed> {
        match program.symmetry_for(name, value.shape(), value.dtype())?.filter(|_| self.backend.device == Device::Cpu) {
            Some(symmetry) => self.backend.ranks.with_tiles(name, &value, Some(&symmetry)),
            None => Ok(value),
        }
    }

    /// Each rank keeps its share of inputs of which every rank has the whole.
    pub fn share_out(&mut self, inputs: &Inputs) -> Result<Vec<(String, Distributed)>> {
        let mut inputs = Vec::from_iter(&inputs.tensors);
        inputs.sort_by_key(|input| input.0);
        let share = |ranks: &mut Ranks, (name, tensor): (&String, &goalc_tensor::Tensor)| {
            Ok((name.clone(), ranks.share_out(tensor.clone())?))
        };
        self.call(|this| inputs.into_iter().map(|input| share(this.backend.ranks, input)).collect())
    }

    /// The whole of every result, on every rank.
    pub fn gather(&mut self, results: Evaluation<Distributed>) -> Result<Evaluation> {
        results.try_map(|value| self.backend.ranks.gather(&value))
    }

    /// As [`Engine::plan`], from statistics that the ranks share.
    pub fn plan(&mut self, program: &Program, inputs: &[(String, Distributed)]) -> Result<Plan> {
        self.ensure_same(program)?;
        self.call(|Self { engine, backend }| {
            backend.ranks.count(inputs.iter().map(|input| &input.1))?;
            let (inputs, site) = (named(inputs), backend.ranks.site());
            let pooled = engine.plan_on(backend, program, &inputs)?;
            let Some(limit) = engine
                .settings
                .memory
                .filter(|_| site.ranks > 1 && pooled.0.stages.iter().any(|own| !own.loops.is_empty()))
            else {
                return Ok(pooled);
            };
            let memory = Some((limit as f64 * MEMORY_OF_SHARED_LOOPS) as u64);
            let alone =
                Engine { settings: Settings { memory, peers: 0, cluster: None, ..engine.settings }, ..engine.clone() };
            let suits = |plan: &Plan| {
                !plan.0.exceeds_budget()
                    && plan.seconds() <= MOST_SLOWDOWN * pooled.seconds()
                    && shared_loops::shareable(plan, site) >= ENOUGH_SHARED
            };
            Ok(alone.plan_on(backend, program, &inputs).ok().filter(suits).unwrap_or(pooled))
        })
    }

    /// As [`Engine::read_plan`].
    pub fn read_plan(&mut self, path: &Path, program: &Program, inputs: &[(String, Distributed)]) -> Result<Plan> {
        self.ensure_same(program)?;
        self.backend.ranks.ensure_same(&[("plans", digest(&std::fs::read(path).ok()))])?;
        self.call(|this| this.engine.read_plan_on(&mut this.backend, path, program, &named(inputs)))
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
        let device = self.backend.device;
        let (given, inputs) = (plan, Named::from_iter(inputs));
        let may_keep = slices.is_none() && device == Device::Cpu && self.engine.settings.memory.is_none();
        let key = CallKey::new::<OnRanks>(plan, self.engine.drop_below, &inputs).filter(|_| may_keep);
        let plan = self.engine.limited(&if device == Device::Cpu { plan.clone() } else { plan.without_tiles() })?;
        let finished = self.call(|Self { backend, .. }| {
            backend.ranks.seeks_symmetry = plan.0.settings.tiles;
            backend.ranks.accounts();
            let _limit = Engine::enter_limit(backend, plan.0.settings, &inputs);
            let were_arrays = inputs.values().all(Distributed::is_dense);
            let (plan, mut inputs) = structure::ready(backend, &plan, inputs, slices.is_none())?;
            backend.ranks.compute_on(device)?;
            // All ranks must take the inputs in one order.
            let mut sorted = Vec::from_iter(&mut inputs);
            sorted.sort_by_key(|(name, _)| *name);
            backend.ranks.resident(&mut Vec::from_iter(sorted.into_iter().map(|(_, value)| value)))?;
            let is_symmetric = inputs.values().any(|input| input.tile_map().is_some_and(|map| !map.symmetry.is_none()));
            let key = key.filter(|_| Arc::ptr_eq(&plan.0, &given.0));
            let last_call = backend.ranks.lasting::<LastCall<Distributed>>();
            let mut reuse = last_call.take(backend, key.as_ref(), &plan.0);
            let mut finished = execute(backend, &plan, inputs, slices, &mut reuse)?;
            if let Some(key) = key {
                last_call.keep(backend, key, reuse, &plan.0);
            }
            for (_, result) in &mut finished.outputs {
                *result = backend.ranks.fetched(result)?;
            }
            // A caller who gives plain arrays, and declares nothing, gets plain results.
            for (_, result) in finished.outputs.iter_mut().filter(|_| were_arrays && !is_symmetric) {
                *result = backend.ranks.untiled(result)?;
            }
            // This round also tells of any failure.
            backend.ranks.count(finished.outputs.iter().map(|output| &output.1)).map(|()| finished)
        });
        self.backend.ranks.compute_on(Device::Cpu)?;
        let mut finished = finished?;
        let stages = finished.history.0.iter_mut().flat_map(|attempt| &mut attempt.observed);
        for (observed, account) in stages.zip(self.backend.ranks.accounts()) {
            observed.multiply_adds = account.multiply_adds;
            observed.remarks.extend(account.lines);
        }
        Ok(Evaluation::new(finished))
    }
}

fn named(inputs: &[(String, Distributed)]) -> Named<Distributed> {
    inputs.iter().cloned().collect()
}
