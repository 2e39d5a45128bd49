//! Tensors, programs and schedules on the ranks of an MPI communicator. Every call here is collective.

mod functions;
mod job;

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use goalc::passes::Pass;
use goalc::runtime::Communicator;
use goalc::tensor::Distributed;
use goalc::{Error, ErrorKind, Result};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::entries::Entries;
use crate::error::{exception, usage};
use crate::memory::Array;
use crate::operators::vector_function;
use crate::program::{Engine, Plan, Program, Record};
use crate::schedule::Schedule;
use crate::shape::{Change, Kind};
use crate::tensor::{Reading, Tensor};
use functions::{Functions, ensure_outside_of_function};
use job::{FatalInterrupts, Job};

/// As much as a main thread usually has.
const STACK_BYTES: usize = 8 << 20;

/// One rank's part of a distributed tensor.
#[pyclass(frozen, module = "goalc._native")]
pub struct Share(Distributed);

#[pymethods]
impl Share {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype().name()
    }

    #[getter]
    fn is_dense(&self) -> bool {
        self.0.is_dense()
    }
}

/// Names a schedule that a world has loaded.
#[pyclass(frozen, module = "goalc._native")]
pub struct Loaded(Arc<()>);

#[pyclass(frozen, module = "goalc._native")]
pub struct World {
    /// Dropping a job is collective, so only `close` does it, and never the garbage collector.
    job: ManuallyDrop<Mutex<Option<Job>>>,
    pool: Mutex<Option<Arc<ThreadPool>>>,
    default_threads: usize,
}

/// This rank's share of its host's cores, or what Slurm allotted it.
fn default_threads(communicator: &Communicator) -> usize {
    let (hosts, cores) = (communicator.hosts(), std::thread::available_parallelism().map_or(1, usize::from));
    let neighbours = (0..communicator.size()).filter(|&rank| hosts.host(rank) == hosts.host(communicator.rank()));
    if std::env::var_os("SLURM_CPUS_PER_TASK").is_some() { cores } else { (cores / neighbours.count()).max(1) }
}

type Named<'py> = Vec<(String, Bound<'py, Share>)>;

fn named_shares(inputs: &Named<'_>) -> Vec<(String, Distributed)> {
    inputs.iter().map(|(name, share)| (name.clone(), share.get().0.clone())).collect()
}

impl World {
    /// Runs a collective call without the GIL.
    fn collectively<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut Job) -> Result<T> + Send) -> PyResult<T> {
        py.check_signals()?;
        ensure_outside_of_function().map_err(exception)?;
        let work = || {
            let (mut job, _fatal) = (self.job.lock().unwrap_or_else(PoisonError::into_inner), FatalInterrupts::new());
            work(
                job.as_mut()
                    .filter(|_| !mpi::is_finalized())
                    .ok_or_else(|| usage("the communicator has been freed"))?,
            )
        };
        py.detach(work).map_err(exception)
    }

    fn pool(&self, threads: usize) -> Result<Arc<ThreadPool>> {
        let threads = if threads == 0 { self.default_threads } else { threads };
        let mut kept = self.pool.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pool) = kept.as_ref().filter(|pool| pool.current_num_threads() == threads) {
            return Ok(pool.clone());
        }
        let pool = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build();
        let pool = pool.map_err(|cause| Error::new(ErrorKind::Failed, format!("cannot start threads: {cause}")))?;
        Ok(kept.insert(Arc::new(pool)).clone())
    }

    fn on_pool<T: Send>(
        &self,
        py: Python<'_>,
        threads: usize,
        work: impl FnOnce(&mut Job) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.collectively(py, |job| self.pool(threads)?.install(|| work(job)))
    }
}

#[pymethods]
impl World {
    #[new]
    fn new(py: Python<'_>, handle: i32) -> PyResult<Self> {
        crate::warnings::forward();
        let join = || {
            let _fatal = FatalInterrupts::new();
            Job::join(handle)
        };
        let job = py.detach(join).map_err(exception)?;
        let default_threads = default_threads(&job.communicator);
        Ok(Self { job: ManuallyDrop::new(Mutex::new(Some(job))), pool: Mutex::default(), default_threads })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        ensure_outside_of_function().map_err(exception)?;
        py.detach(|| drop(self.job.lock().unwrap_or_else(PoisonError::into_inner).take()));
        Ok(())
    }

    fn share_out(&self, py: Python<'_>, whole: &Tensor, threads: usize) -> PyResult<Share> {
        self.on_pool(py, threads, |job| {
            let whole = job.communicator.agree(whole.0.compact().and_then(|tensor| tensor.into_owned()))?;
            job.ranks.share_out(whole).map(Share)
        })
    }

    fn assemble(&self, py: Python<'_>, entries: &Entries) -> PyResult<Share> {
        self.on_pool(py, 0, |job| job.ranks.assemble(job.communicator.agree(entries.copied())?).map(Share))
    }

    fn read(&self, py: Python<'_>, path: PathBuf, reading: Reading) -> PyResult<Share> {
        let options = reading.options()?;
        self.on_pool(py, 0, |job| job.ranks.read(path, &options).map(Share))
    }

    fn write(&self, py: Python<'_>, share: &Share, path: PathBuf) -> PyResult<()> {
        self.on_pool(py, 0, |job| job.ranks.write(&share.0, path))
    }

    fn gather(&self, py: Python<'_>, share: &Share) -> PyResult<Tensor> {
        self.on_pool(py, 0, |job| job.ranks.gather(&share.0).map(Tensor))
    }

    fn nnz(&self, py: Python<'_>, share: &Share, threads: usize) -> PyResult<u64> {
        self.on_pool(py, threads, |job| Ok(job.ranks.summary(&share.0)?.nnz))
    }

    fn change(&self, py: Python<'_>, share: &Share, change: &Change) -> PyResult<Share> {
        let value = &share.0;
        let changed = self.on_pool(py, 0, |Job { ranks, .. }| match &change.0 {
            Kind::Reshape(shape) => ranks.reshape(value, shape),
            Kind::Permute(modes) => ranks.permute(value, modes),
            Kind::Broadcast(shape) => ranks.broadcast_to(value, shape),
            Kind::Slice(mode, range, step) => ranks.slice_by(value, *mode, range.clone(), *step),
            Kind::Take(modes, points) => ranks.take(value, modes, &points.lists()),
            Kind::Cast(dtype) => ranks.cast(value, *dtype),
        });
        changed.map(Share)
    }

    fn concatenate(&self, py: Python<'_>, pieces: Vec<Bound<'_, Share>>, mode: usize) -> PyResult<Share> {
        let pieces = Vec::from_iter(pieces.iter().map(|piece| piece.get().0.clone()));
        self.on_pool(py, 0, |job| job.ranks.join(&pieces, mode).map(Share))
    }

    fn map_values(&self, py: Python<'_>, share: &Share, function: Py<PyAny>) -> PyResult<Share> {
        self.on_pool(py, 0, |job| job.ranks.map_values(&share.0, &vector_function(&function)).map(Share))
    }

    fn plan(&self, py: Python<'_>, engine: &Engine, program: &Program, inputs: Named<'_>) -> PyResult<Plan> {
        let inputs = named_shares(&inputs);
        self.on_pool(py, engine.threads, |job| {
            engine.engine.on(&mut job.ranks).plan(&program.0, &inputs).map(Plan::from)
        })
    }

    fn run(&self, py: Python<'_>, engine: &Engine, plan: &Plan, inputs: Named<'_>) -> PyResult<(Vec<Share>, Record)> {
        let inputs = named_shares(&inputs);
        self.on_pool(py, engine.threads, |job| {
            let (results, record) = Record::split(engine.engine.on(&mut job.ranks).run(&plan.0, inputs)?);
            Ok((results.map(Share).collect(), record))
        })
    }

    fn load(
        &self,
        py: Python<'_>,
        schedule: &Schedule,
        optimize: bool,
        functions: Functions,
    ) -> PyResult<(Loaded, Vec<String>)> {
        self.collectively(py, |job| {
            let passes = if optimize { Pass::ALL } else { &[] };
            let plan = job.communicator.load(&schedule.template, &schedule.instance, passes)?;
            job.communicator.agree(functions.ensure_complete(&plan))?;
            let warnings = plan.checked().warnings.clone();
            let name = Arc::new(());
            job.plans.retain(|(name, _)| name.strong_count() > 0);
            job.plans.push((Arc::downgrade(&name), plan));
            Ok((Loaded(name), warnings))
        })
    }

    fn execute(
        &self,
        py: Python<'_>,
        loaded: &Loaded,
        arrays: Vec<(String, Array)>,
        functions: Functions,
    ) -> PyResult<()> {
        self.collectively(py, |job| {
            let plan = job.plans.iter().find(|(name, _)| name.as_ptr() == Arc::as_ptr(&loaded.0));
            job::run(
                &plan.ok_or_else(|| usage("the schedule was loaded on another communicator"))?.1,
                &arrays,
                &functions,
            )
        })
    }
}
