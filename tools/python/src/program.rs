//! Programs, their plans, and the engine of one process. `_engine.py` keeps the plans, and `world` runs them on ranks.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use goalc::interop::mlir;
use goalc::tensor::{self as core, DType, Device, Evaluation, Inputs, Network, NetworkSearch};
use goalc::{Result, files};
use pyo3::prelude::*;

use crate::error::{exception, usage};
use crate::memory::Output;
use crate::tensor::Tensor;
use crate::threads;

/// The work, in the unit of [`threads::by_size`], that is assumed for each element of a dense tensor.
const WORK_PER_ELEMENT: f64 = 0.25;
/// The same for each entry of a sparse input, in case the plan was made for far fewer entries.
const WORK_PER_ENTRY: f64 = 4.0;

/// A run is taken to be as long as the last, unless its inputs have grown by this factor.
const LIKE_GROWTH: f64 = 2.0;

/// A run on a GPU's tensors stays on the calling thread, where Ctrl-C cannot stop it, up to so many multiply-adds.
const MOST_QUEUED_WORK: f64 = 1e12;

type Extent = (i64, Option<(usize, usize)>);

#[pyclass(frozen, module = "goalc._native")]
pub struct Program(pub core::Program);

#[pymethods]
impl Program {
    #[new]
    fn new(text: &str) -> PyResult<Self> {
        core::Program::parse(text).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn migrate(text: &str) -> PyResult<String> {
        core::Program::migrate(text).map_err(exception)
    }

    #[staticmethod]
    fn read(py: Python<'_>, path: PathBuf, function: Option<String>) -> PyResult<Self> {
        let read = move || match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("mlir")) {
            true => mlir::import_program(&path.display().to_string(), &files::read_text(&path)?, function.as_deref()),
            false if function.is_some() => Err(usage("only an MLIR file has functions to choose from")),
            false => core::Program::read(&path),
        };
        threads::on_pool(py, 1, read).map(Self)
    }

    fn with_outputs(&self, names: Vec<String>) -> PyResult<Self> {
        self.0.clone().with_outputs(&names).map(Self).map_err(exception)
    }

    #[getter]
    fn inputs(&self) -> Vec<&str> {
        self.0.inputs()
    }

    #[getter]
    fn outputs(&self) -> &[String] {
        self.0.outputs()
    }

    #[getter]
    fn text(&self) -> String {
        self.0.to_string()
    }

    fn symmetry(&self, name: &str) -> Option<String> {
        self.0.symmetry(name).map(ToString::to_string)
    }

    fn takes(&self, name: &str) -> bool {
        self.0.takes(name)
    }

    fn gradient_name(&self, name: &str) -> String {
        self.0.gradient_name(name)
    }

    fn outlines(&self, inputs: Vec<(usize, String)>) -> PyResult<Vec<(Vec<Extent>, &'static str)>> {
        let inputs = inputs.iter().map(|(order, dtype)| Ok((*order, dtype.parse()?))).collect::<Result<Vec<_>>>();
        let outlines = inputs.and_then(|inputs| self.0.outlines(&inputs)).map_err(exception)?;
        Ok(outlines.into_iter().map(|(shape, dtype)| (shape, dtype.name())).collect())
    }

    #[getter]
    fn names_extents(&self) -> bool {
        self.0.names_extents()
    }

    fn reads_from(&self, forward: &Self) -> Vec<String> {
        self.0.reads_from(&forward.0)
    }

    fn taking(&self, names: Vec<String>) -> Self {
        Self(self.0.clone().taking(&names))
    }

    fn gradient(
        &self,
        wanted: Vec<(String, Option<String>)>,
        inputs: HashMap<String, (Vec<u64>, String)>,
    ) -> PyResult<Self> {
        let wanted = Vec::from_iter(wanted.iter().map(|(name, mask)| (name.as_str(), mask.as_deref())));
        let input = |name: &str| {
            inputs.get(name).and_then(|(shape, dtype)| Some((shape.clone(), dtype.parse::<DType>().ok()?)))
        };
        self.0.gradient(&wanted, input).map(Self).map_err(exception)
    }
}

/// How many values the inputs of a plan's last run stored, and its time as work in the unit of [`threads::by_size`].
#[derive(Default)]
pub struct LastRun {
    stored: AtomicU64,
    work: AtomicU64,
}

#[pyclass(frozen, module = "goalc._native")]
pub struct Plan(pub core::Plan, Arc<LastRun>);

impl From<core::Plan> for Plan {
    fn from(plan: core::Plan) -> Self {
        Self(plan, Arc::default())
    }
}

#[pymethods]
impl Plan {
    fn explain(&self) -> String {
        self.0.to_string()
    }

    #[getter]
    fn seconds(&self) -> f64 {
        self.0.seconds()
    }

    fn refitted(&self, inputs: Named<'_>) -> Option<Self> {
        let shape_of = |name: &str| inputs.iter().find(|own| own.0 == name).map(|(_, tensor)| tensor.get().0.shape());
        self.0.refitted(&shape_of).map(|plan| Self(plan, self.1.clone()))
    }
}

/// The account of a run. Few callers want its text, so that is written only on request.
#[pyclass(frozen, module = "goalc._native")]
pub struct Record(Box<dyn Fn() -> String + Send + Sync>);

impl Record {
    /// Separates a run's results from its account.
    pub fn split<T: Send + Sync + 'static>(mut evaluation: Evaluation<T>) -> (impl Iterator<Item = T>, Self) {
        (evaluation.take().into_iter().map(|(_, value)| value), Self(Box::new(move || evaluation.explain())))
    }
}

#[pymethods]
impl Record {
    fn explain(&self) -> String {
        self.0()
    }
}

#[pyclass(frozen, module = "goalc._native")]
pub struct Engine {
    pub engine: core::Engine,
    pub threads: usize,
    device: Device,
}

type Named<'py> = Vec<(String, Bound<'py, Tensor>)>;

/// Choosing the inputs' forms takes a pass over them, so that is left for the pool to do.
fn deferred(inputs: &Named<'_>) -> impl FnOnce() -> Inputs + Send + use<> {
    let tensors = Vec::from_iter(inputs.iter().map(|(name, tensor)| (name.clone(), tensor.get().0.clone())));
    move || tensors.into_iter().fold(Inputs::new(), |inputs, (name, tensor)| inputs.with(&name, tensor))
}

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python<'_>, memory: Option<&str>, device: &str, threads: usize, drop: f64) -> PyResult<Self> {
        let device: Device = device.parse().map_err(exception)?;
        py.detach(|| device.ensure_usable()).map_err(exception)?;
        let mut engine = core::Engine::new().device(device).drop_below(drop);
        if let Some(text) = memory {
            let wrong =
                |_| exception(usage(format!("memory is a number of bytes, or a size such as 2GiB, not `{text}`")));
            engine = engine.memory(text.parse::<bytesize::ByteSize>().map_err(wrong)?.as_u64());
        }
        Ok(Self { engine, threads, device })
    }

    fn plan(&self, py: Python<'_>, program: &Program, inputs: Named<'_>) -> PyResult<Plan> {
        let (engine, program, inputs) = (self.engine.clone(), program.0.clone(), deferred(&inputs));
        threads::on_pool(py, self.threads, move || engine.plan(&program, &inputs())).map(Plan::from)
    }

    fn run(
        &self,
        py: Python<'_>,
        plan: &Plan,
        inputs: Named<'_>,
        arrays: Vec<bool>,
    ) -> PyResult<(Vec<Output>, Record)> {
        let of_input = |tensor: &core::Tensor| match tensor.is_dense() {
            true => tensor.stored() as f64 * WORK_PER_ELEMENT,
            false => tensor.stored() as f64 * WORK_PER_ENTRY,
        };
        let size = (plan.0.multiply_adds() / threads::DENSE_SPEEDUP)
            .max(plan.0.seconds() * threads::WORK_PER_SECOND)
            .max(plan.0.peak_bytes() as f64 / size_of::<f64>() as f64 * WORK_PER_ELEMENT)
            .max(inputs.iter().map(|(_, tensor)| of_input(&tensor.get().0)).sum());
        // Predictions count every entry of an input, of which a step of a search visits few. The last run knows better.
        let (stored, last) =
            (inputs.iter().map(|(_, tensor)| tensor.get().0.stored() as f64).sum::<f64>(), plan.1.clone());
        let is_alike = stored < LIKE_GROWTH * last.stored.load(Ordering::Relaxed) as f64;
        let size = if is_alike { size.min(last.work.load(Ordering::Relaxed) as f64) } else { size };
        // A GPU's first call compiles kernels.
        let size = if self.device == Device::Cpu { size } else { f64::INFINITY };
        let is_queued = plan.0.multiply_adds() < MOST_QUEUED_WORK
            && inputs.iter().any(|(_, tensor)| tensor.get().0.gpu().is_some());
        let (engine, plan, inputs) = (self.engine.clone(), plan.0.clone(), deferred(&inputs));
        threads::by_place(py, is_queued, size, self.threads, move || {
            let start = Instant::now();
            let (results, record) = Record::split(engine.run(&plan, inputs())?);
            last.stored.store(stored as u64, Ordering::Relaxed);
            last.work.store((start.elapsed().as_secs_f64() * threads::WORK_PER_SECOND) as u64, Ordering::Relaxed);
            let as_arrays = arrays.into_iter().chain(std::iter::repeat(false));
            let outputs = results.zip(as_arrays).map(|(tensor, as_array)| Output::new(tensor, as_array));
            Ok((outputs.collect::<Result<_>>()?, record))
        })
    }
}

/// Each input's labels, the result's, and their extents.
type Description = (Vec<Vec<String>>, Vec<String>, Vec<(String, u64)>);

/// The pairs to contract, and the labels that would have to be sliced to stay within `max_elements`.
#[pyfunction]
pub fn contraction_path(
    py: Python<'_>,
    network: Description,
    time: Option<Duration>,
    seed: u64,
    threads: usize,
    max_elements: Option<u64>,
) -> PyResult<(Vec<[usize; 2]>, Vec<String>)> {
    let search = time.into_iter().fold(NetworkSearch::new().seed(seed), NetworkSearch::time);
    let search = max_elements.into_iter().fold(search, NetworkSearch::max_elements);
    let (inputs, output, sizes) = network;
    let plan = threads::on_pool(py, threads, move || search.plan(&Network::new(&inputs, &output, &sizes)?))?;
    Ok((plan.path().to_vec(), plan.sliced().to_vec()))
}
