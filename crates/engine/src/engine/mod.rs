//! Joins programs, plans and kernels. The engine runs on a backend, and knows neither ranks nor devices.
//!
//! [`Engine`] holds the options. `structure` checks the inputs' symmetry and decides on tiles.
//! It plans through `planning`, which measures the inputs and lets `sample` compute parts
//! of large results. It runs through `execute`, which takes a plan stage by stage; `loops` runs one stage, and
//! `operation` one node. `reuse` keeps results from one call to the next.
//! The backends are `local`, for which `device` finds the GPU, and `ranks`, which `distributed` sets up and
//! which may use `shared_loops`.

pub(crate) mod backend;
#[cfg(feature = "cuda")]
mod device;
mod distributed;
mod evaluation;
mod execute;
mod fallbacks;
mod forecast;
mod history;
mod inputs;
mod local;
mod loops;
mod operation;
mod partial_sums;
mod planning;
mod ranks;
mod reuse;
mod sample;
mod shared_loops;
mod structure;

use std::ops::Range;
use std::sync::Arc;

use backend::{Backend, Named};
pub use distributed::DistributedEngine;
pub use evaluation::Evaluation;
use execute::execute;
pub use forecast::Forecast;
pub use goalc_tensor::Device;
pub use inputs::Inputs;
use local::Local;
pub use operation::tensor_of;
use reuse::{CallKey, LastCall, Reuse};

use goalc_base::{Error, Result};
use goalc_planner::ir::graph::Graph;
use goalc_planner::plan::{Settings, Steps, checksum, layout};
use goalc_planner::program::InputTypes;
use goalc_planner::{Network, NetworkPlan, Objective, Plan, Program};
use goalc_schedule::model::Machine;
use goalc_tensor::storage::memory::budget::{CallLimit, Entered};
use goalc_tensor::storage::memory::pool::Pool;
use goalc_tensor::{Context, DType, Label, Tensor};

/// Autotuning keeps a change only if it brings the time down to this share, so that noise alone changes no plan.
const AUTOTUNE_GAIN: f64 = 0.97;

/// Plans and runs tensor programs on the current rayon pool. From one run for the next it keeps workspace, and
/// the results that depend only on inputs which it is given again.
///
/// ```
/// use goalc::tensor::{Engine, Inputs, Program, Tensor};
///
/// let program = Program::parse("y[i] = A[i,j] * A[j,k] * x[k]")?;
/// let a = Tensor::from_coordinates(&[2, 2], &[&[0u32, 1], &[1, 0]], vec![2.0, 3.0])?;
/// let inputs = Inputs::new().with("A", a).with("x", Tensor::from_dense(&[2], vec![1.0, 10.0])?);
///
/// let engine = Engine::new().memory(1 << 30);
/// let plan = engine.plan(&program, &inputs)?;
/// let results = engine.run(&plan, &inputs)?;
/// assert_eq!(results["y"].to_dense::<f64>()?, [6.0, 60.0]);
/// # Ok::<(), goalc::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Engine {
    settings: Settings,
    drop_below: f64,
    pool: Arc<Pool>,
    last_call: Arc<LastCall<Tensor>>,
    device: Device,
    #[cfg(feature = "cuda")]
    uploads: Arc<device::Uploads>,
}

impl Default for Engine {
    fn default() -> Self {
        Self::new()
    }
}

impl Engine {
    /// An engine that fuses, plans for the least time, and may use the machine's free memory.
    pub fn new() -> Self {
        Self {
            settings: Settings::default(),
            drop_below: 0.0,
            pool: Arc::default(),
            last_call: Arc::default(),
            device: Device::Cpu,
            #[cfg(feature = "cuda")]
            uploads: Arc::default(),
        }
    }

    /// Keeps the inputs, and all that the process grows by during a call, within this many bytes. A call that cannot
    /// fails with [`ErrorKind::OutOfMemory`](goalc_base::ErrorKind::OutOfMemory), and names a limit that would do.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.settings.memory = Some(bytes);
        self
    }

    /// Keeps every intermediate result, or each piece of it, within this many entries.
    pub fn max_elements(mut self, elements: u64) -> Self {
        self.settings.max_elements = Some(elements);
        self
    }

    /// Without fusion, every statement's result is computed whole.
    pub fn fuse(mut self, fuse: bool) -> Self {
        self.settings.fuse = fuse;
        self
    }

    /// Chooses what plans minimise.
    pub fn objective(mut self, objective: Objective) -> Self {
        self.settings.objective = objective;
        self
    }

    /// Seeds the search that orders products of many operands.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = seed;
        self
    }

    /// Discards the entries of every statement's result whose magnitude is below this.
    pub fn drop_below(mut self, threshold: f64) -> Self {
        self.drop_below = threshold;
        self
    }

    /// With [`Device::Cuda`], inputs on the host are sent to a GPU, and stay there if the next run is given them again.
    /// If all inputs came from the host, the results are fetched.
    ///
    /// Inputs that [lie on a GPU](Tensor::to) need no such option. Either way, the memory limit is then the GPU's.
    pub fn device(mut self, device: Device) -> Self {
        (self.device, self.settings.for_gpu) = (device, device == Device::Cuda);
        self
    }

    /// Chooses plans and kernels by the costs of this machine, in place of the default one's. On ranks, the machine of
    /// their communicator counts instead.
    pub fn machine(mut self, machine: &Machine) -> Self {
        self.settings.costs = machine.device_costs();
        self
    }

    fn local(&self, plan: Option<&Plan>) -> Local {
        Local::new(Context::new().costs(self.settings.costs), self.drop_below, &self.pool, plan.map(|plan| &*plan.0))
    }

    /// The backend that plans for some inputs, and this engine with the settings for their device.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    fn planning_for(&self, inputs: &Inputs) -> Result<(Self, Local)> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = device::gpu_for(self.device, &inputs.tensors)? {
            let backend = self.local(None).on_gpu(&gpu, false);
            return Ok((self.clone().device(Device::Cuda), backend));
        }
        Ok((self.clone(), self.local(None)))
    }

    /// Puts this thread under the memory limit, unless there is none or it is a GPU's.
    fn enter_limit<B: Backend>(backend: &B, settings: Settings, inputs: &Named<B::Value>) -> Option<Entered> {
        let limit = settings.memory.filter(|_| !settings.for_gpu)?;
        let on_all_ranks: u64 = inputs.values().map(|value| backend.outline(value).bytes).sum();
        Some(CallLimit::new(limit, on_all_ranks / (settings.peers + 1) as u64).enter())
    }

    fn lower(&self, program: &Program, input: InputTypes) -> Result<Graph> {
        program.lower(input, self.drop_below > 0.0)
    }

    fn settings_on(&self, backend: &mut impl Backend) -> Result<Settings> {
        self.device.ensure_usable()?;
        let machine = if self.settings.memory.is_some() { 0 } else { backend.free_memory()?.max(1 << 20) };
        // Free memory changes by the moment. Rounding it keeps plans the same from run to run.
        let shift = machine.checked_ilog2().map_or(0, |bits| bits - 2);
        Ok(Settings { machine: machine >> shift << shift, ..self.settings })
    }

    /// [`Engine::plan`] on any backend. The inputs have been compacted.
    pub(crate) fn plan_on<B: Backend>(
        &self,
        backend: &mut B,
        program: &Program,
        inputs: &Named<B::Value>,
    ) -> Result<Plan> {
        let graph = self.lower(program, &types(backend, inputs))?;
        let settings = self.settings_on(backend)?;
        let _limit = Self::enter_limit(backend, settings, inputs);
        structure::plan(backend, &graph, inputs, settings)
    }

    /// Plans a program for inputs like these. The same program, inputs and options give the same plan.
    pub fn plan(&self, program: &Program, inputs: &Inputs) -> Result<Plan> {
        let (engine, mut backend) = self.planning_for(inputs)?;
        engine.plan_on(&mut backend, program, &inputs.tensors)
    }

    /// The network of a program that is one product of different tensors, for [`NetworkSearch`](goalc_planner::NetworkSearch).
    pub fn network(&self, program: &Program, inputs: &Inputs) -> Result<Network> {
        self.lower(program, &|name| inputs.type_of(name))?;
        Ok(program.plain_product(&|name| inputs.type_of(name), false)?.network)
    }

    /// Plans such a program with a given path and slicing.
    pub fn plan_along(&self, program: &Program, inputs: &Inputs, given: &NetworkPlan) -> Result<Plan> {
        let (engine, mut backend) = self.planning_for(inputs)?;
        engine.plan_along_on(&mut backend, program, &inputs.tensors, given)
    }

    fn plan_along_on<B: Backend>(
        &self,
        backend: &mut B,
        program: &Program,
        inputs: &Named<B::Value>,
        given: &NetworkPlan,
    ) -> Result<Plan> {
        let source = checksum(&self.lower(program, &types(backend, inputs))?);
        let product = program.plain_product(&types(backend, inputs), self.drop_below > 0.0)?;
        NetworkPlan::new(&product.network, given.path().to_vec(), given.sliced())?;
        let number = |name: &String| product.labels.iter().position(|known| known == name).map(|label| label as Label);
        let sliced: Vec<Label> = given.sliced().iter().filter_map(number).collect();
        let settings = self.settings_on(backend)?;
        let estimates = planning::measure(backend, &product.graph, inputs, settings)?;
        Plan::along(&product.graph, source, given.path(), &sliced, &estimates, settings)
    }

    /// Reads a program's plan or a network's, and checks that it suits this program, these inputs and this engine.
    pub fn read_plan(&self, path: &std::path::Path, program: &Program, inputs: &Inputs) -> Result<Plan> {
        let (engine, mut backend) = self.planning_for(inputs)?;
        engine.read_plan_on(&mut backend, path, program, &inputs.tensors)
    }

    fn read_plan_on<B: Backend>(
        &self,
        backend: &mut B,
        path: &std::path::Path,
        program: &Program,
        inputs: &Named<B::Value>,
    ) -> Result<Plan> {
        let source = checksum(&self.lower(program, &types(backend, inputs))?);
        if NetworkPlan::is_stored_in(path)? {
            let network = program.plain_product(&types(backend, inputs), false)?.network;
            return self.plan_along_on(backend, program, inputs, &NetworkPlan::read(&network, path)?);
        }
        let plan = Plan::read(path)?;
        let is_from_version_1 = || {
            let graph = program.lower_as_version_1(&types(backend, inputs), self.drop_below > 0.0);
            graph.is_ok_and(|graph| checksum(&graph) == plan.0.source)
        };
        if plan.0.source != source && !is_from_version_1() {
            let other =
                "another program, other outputs, inputs of other shapes or types, or another choice about dropping";
            return Err(Error::rejected(format!("{} was made for {other}", path.display())));
        }
        Ok(plan)
    }

    /// The plan under this engine's memory limit, if it has one.
    pub(crate) fn limited(&self, plan: &Plan) -> Result<Plan> {
        let (planned, peers) = (plan.0.settings, self.settings.peers);
        match self.settings.memory {
            Some(limit) if (planned.memory, planned.peers) != (Some(limit), peers) => plan.within(limit, peers),
            _ => Ok(plan.clone()),
        }
    }

    fn run_part(&self, plan: &Plan, inputs: Inputs, slices: Option<&[Range<u64>]>) -> Result<Evaluation> {
        let key = CallKey::new::<Local>(plan, self.drop_below, &inputs.tensors).filter(|_| slices.is_none());
        let plan = self.limited(plan)?;
        self.device.ensure_usable()?;
        #[cfg(feature = "cuda")]
        if let Some(gpu) = device::gpu_for(self.device, &inputs.tensors)? {
            let (plan, fetches) = (plan.without_tiles(), inputs.tensors.values().all(|input| input.gpu().is_none()));
            let mut backend = self.local(Some(&plan)).on_gpu(&gpu, fetches);
            let (plan, inputs) = structure::ready(&mut backend, &plan, inputs.tensors, slices.is_none())?;
            let inputs = self.uploads.send(&gpu, inputs)?;
            let results = Evaluation::new(execute(&mut backend, &plan, inputs, slices, &mut Reuse::default())?);
            return if fetches { results.try_map(|result| result.to(Device::Cpu)) } else { Ok(results) };
        }
        let mut backend = self.local(Some(&plan));
        let mut reuse = self.last_call.take(&backend, key.as_ref(), &plan.0);
        let memory = plan.0.settings.memory.map(|limit| limit.saturating_sub(reuse.bytes(&backend)));
        let _limit = Self::enter_limit(&backend, Settings { memory, ..plan.0.settings }, &inputs.tensors);
        let were_arrays = inputs.tensors.values().all(Tensor::is_dense);
        let (followed, inputs) = structure::ready(&mut backend, &plan, inputs.tensors, slices.is_none())?;
        let key = key.filter(|_| Arc::ptr_eq(&followed.0, &plan.0));
        if key.is_none() {
            reuse = Reuse::default();
        }
        let is_symmetric = inputs.values().any(|input| !input.symmetry().is_none());
        let results = Evaluation::new(execute(&mut backend, &followed, inputs, slices, &mut reuse)?);
        if let Some(key) = key {
            self.last_call.keep(&backend, key, reuse, &plan.0);
        }
        // A caller who gives plain arrays, and declares nothing, gets plain results.
        if were_arrays && !is_symmetric { results.try_map(|result| result.untiled()) } else { Ok(results) }
    }

    /// Runs a plan. Inputs given by value, and not by reference, are freed after their last use.
    pub fn run(&self, plan: &Plan, inputs: impl Into<Inputs>) -> Result<Evaluation> {
        self.run_part(plan, inputs.into(), None)
    }

    /// Runs some of a plan's [slices](Plan::slices). The results of all slices, in any groups, add up to the whole.
    pub fn run_slices(&self, plan: &Plan, inputs: impl Into<Inputs>, slices: &[Range<u64>]) -> Result<Evaluation> {
        self.run_part(plan, inputs.into(), chosen_slices(plan, slices)?.as_deref())
    }

    /// Plans a program and runs it.
    pub fn eval(&self, program: &Program, inputs: impl Into<Inputs>) -> Result<Evaluation> {
        let inputs = inputs.into();
        self.run(&self.plan(program, &inputs)?, inputs)
    }

    /// An einsum of any number of operands, such as `ij,jk,k->i`. The notation is NumPy's, with `...` and broadcasting.
    pub fn einsum(&self, subscripts: &str, operands: &[&Tensor]) -> Result<Tensor> {
        let shapes = Vec::from_iter(operands.iter().map(|operand| operand.shape()));
        let program = Program::from_subscripts(&goalc_tensor::Einsum::parse(subscripts)?.for_shapes(&shapes)?)?;
        let names = program.inputs();
        let inputs =
            names.iter().zip(operands).fold(Inputs::new(), |inputs, (name, &tensor)| inputs.with(name, tensor.clone()));
        Ok(self.eval(&program, inputs)?["result"].clone())
    }

    /// Times the plan with the other order of modes for each of its dearest steps, and keeps what is faster.
    ///
    /// Each timing is the best of `repeats` runs, so this is for plans that will run many times.
    pub fn autotune(&self, plan: &Plan, inputs: &Inputs, repeats: usize) -> Result<Plan> {
        let time = |plan: &Plan| -> Result<f64> {
            (0..repeats.max(1)).try_fold(f64::INFINITY, |best, _| Ok(best.min(self.run(plan, inputs)?.seconds())))
        };
        // The first run warms the caches and the pool.
        self.run(plan, inputs)?;
        let mut best = (time(plan)?, plan.clone());
        for step in layout::worth_timing(&plan.0.graph, &plan.0.estimates, plan.0.settings) {
            let other =
                Plan(Arc::new(Steps { reversed: layout::toggled(&best.1.0.reversed, step), ..(*plan.0).clone() }));
            let seconds = time(&other)?;
            tracing::debug!(step, seconds, best = best.0, "timed with the operands reversed");
            if seconds < AUTOTUNE_GAIN * best.0 {
                best = (seconds, other);
            }
        }
        Ok(best.1)
    }
}

/// The slices to run, or `None` if the plan is all one.
fn chosen_slices(plan: &Plan, slices: &[Range<u64>]) -> Result<Option<Vec<Range<u64>>>> {
    let count = plan.slices();
    let chosen: Vec<_> = slices.iter().filter(|range| !range.is_empty()).cloned().collect();
    if chosen.is_empty() || chosen.iter().any(|range| range.end > count) {
        return Err(Error::usage(format!("choose at least one slice, and all within this plan's 0..{count}")));
    }
    Ok((count > 1).then_some(chosen))
}

/// The shape and type of each input, by name.
fn types<B: Backend>(backend: &B, inputs: &Named<B::Value>) -> impl Fn(&str) -> Option<(Vec<u64>, DType)> {
    |name| inputs.get(name).map(|value| backend.outline(value)).map(|outline| (outline.shape, outline.dtype))
}
