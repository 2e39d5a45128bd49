//! Schedules that are ready to run.
//!
//! A [`Plan`] is what `load` returns: this rank's executable, what was proved about it, and a pool of finished runs to use
//! again. [`Plan::run`] blocks, and `scope` has the nonblocking calls.

pub mod detached;
pub mod scope;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use goalc_base::Result;
use goalc_schedule::ir::{Buffer, ElementType, Expected, Schedule};
use goalc_schedule::{check, passes};

use crate::communicator::Communicator;
use crate::execute::bind::Bind;
use crate::execute::executable::Executable;
use crate::execute::run::Run;
use crate::execute::streams::Gpu;
use crate::memory::Span;

/// About the memory that one operation takes in the schedule, the executable and a run together.
const BYTES_PER_OPERATION: u64 = 512;
/// About the memory of a plan without operations.
const BYTES_PER_PLAN: u64 = 2 << 10;

/// One rank's share of a schedule, ready to run any number of times, even several at once. Clones are cheap.
#[derive(Clone)]
pub struct Plan(Rc<Inner>);

struct Inner {
    communicator: Communicator,
    executable: Arc<Executable>,
    analysis: Rc<Analysis>,
    gpu: Option<Gpu>,
    #[expect(clippy::vec_box, reason = "runs move to the scheduler and back, which must cost no more than a pointer")]
    spare_runs: RefCell<Vec<Box<Run>>>,
}

/// What loading found out about a schedule.
#[derive(Default)]
pub(crate) struct Analysis {
    pub checked: check::Report,
    /// What this rank must end up with, if the schedule makes a claim.
    pub expected: Option<Vec<Expected>>,
    /// Whether the schedule may rely on sends without data finishing before their receives start.
    pub buffers_signals: bool,
    /// Only rank 0 has this and the next, and only for a schedule that it saw whole.
    pub whole: Option<Schedule>,
    pub optimized: Option<passes::Report>,
}

impl Plan {
    pub(crate) fn new(
        communicator: &Communicator,
        executable: Executable,
        analysis: Rc<Analysis>,
        gpu: Option<Gpu>,
    ) -> Result<Self> {
        let executable = Arc::new(executable);
        communicator.scheduler().prepare(&executable)?;
        let spare_runs = RefCell::new(vec![Run::new(&executable, gpu.as_ref())?]);
        Ok(Self(Rc::new(Inner { communicator: communicator.clone(), executable, analysis, gpu, spare_runs })))
    }

    /// Runs it to the end. Every `in`, `out` and `inout` buffer that has elements here must be bound.
    #[inline]
    pub fn run<'a>(&self, binds: impl IntoIterator<Item = Bind<'a>>) -> Result<()> {
        self.run_bound(self.bind(binds)?)
    }

    #[inline(always)]
    pub(crate) fn run_bound(&self, run: Box<Run>) -> Result<()> {
        let run = self.execute(run)?;
        self.recycle(run);
        Ok(())
    }

    /// The buffers, in the order of their declaration.
    pub fn buffers(&self) -> &[Buffer] {
        self.0.executable.part.buffers()
    }

    /// How many elements this rank has in the named buffer.
    pub fn length(&self, buffer: &str) -> Option<usize> {
        self.0.executable.part.length(buffer, self.0.communicator.rank()).map(|length| length as usize)
    }

    /// The kernels that the host must bind on this rank.
    #[doc(hidden)]
    pub fn needed_kernels(&self) -> impl Iterator<Item = &str> {
        let Executable { kernels, built_in_gemm, .. } = self.executable();
        kernels.iter().zip(0..).filter(|&(_, number)| Some(number) != *built_in_gemm).map(|(name, _)| name.as_str())
    }

    /// The reductions that it must bind, each for a type.
    #[doc(hidden)]
    pub fn needed_reductions(&self) -> impl Iterator<Item = (&str, ElementType)> {
        self.executable().reductions.iter().map(|(name, element)| (name.as_str(), *element))
    }

    /// Whether a reduction that does not commute may be bound.
    #[doc(hidden)]
    pub fn keeps_rank_order(&self) -> bool {
        self.executable().part.claim.is_none() || self.checked().rank_order != Some(false)
    }

    /// What was proved. For a schedule too large to be seen whole, it also says what was not.
    pub fn checked(&self) -> &check::Report {
        &self.0.analysis.checked
    }

    /// On rank 0, what the optimiser did, if it saw the schedule whole.
    pub fn optimized(&self) -> Option<&passes::Report> {
        self.0.analysis.optimized.as_ref()
    }

    /// On rank 0, the schedule as it runs, if it was seen whole.
    pub fn schedule(&self) -> Option<&Schedule> {
        self.0.analysis.whole.as_ref()
    }

    #[inline]
    pub(crate) fn communicator(&self) -> &Communicator {
        &self.0.communicator
    }

    #[inline]
    pub(crate) fn executable(&self) -> &Executable {
        &self.0.executable
    }

    pub(crate) fn analysis(&self) -> &Rc<Analysis> {
        &self.0.analysis
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn gpu(&self) -> Option<&Gpu> {
        self.0.gpu.as_ref()
    }

    /// Roughly the bytes that keeping it takes.
    #[doc(hidden)]
    pub fn footprint(&self) -> u64 {
        let executable = self.executable();
        BYTES_PER_PLAN + executable.host_scratch_bytes + BYTES_PER_OPERATION * executable.part.num_operations()
    }

    /// A run that points to what is bound, and so must have finished or failed before `'a` ends.
    ///
    /// A wrong binding ends the job, because the other ranks are about to wait for this one.
    #[inline]
    pub(crate) fn bind<'a>(&self, binds: impl IntoIterator<Item = Bind<'a>>) -> Result<Box<Run>> {
        let mut run = self.spare_run()?;
        let bound = run.bindings.bind_all(self.executable(), self.keeps_rank_order(), binds);
        bound.map_err(|error| self.communicator().abort(error))?;
        Ok(run)
    }

    /// The same without checks, for the plan of one collective with a built-in reduction, if any.
    #[inline(always)]
    pub(crate) fn bind_source_and_target(&self, spans: [Span; 2]) -> Result<Box<Run>> {
        let mut run = self.spare_run()?;
        run.bindings.bind_buffers(spans);
        Ok(run)
    }

    #[inline(always)]
    fn spare_run(&self) -> Result<Box<Run>> {
        let Inner { communicator, executable, gpu, spare_runs, .. } = &*self.0;
        let spare = spare_runs.borrow_mut().pop();
        match spare {
            Some(run) => Ok(run),
            None => Run::new(executable, gpu.as_ref()).map_err(|error| communicator.abort(error)),
        }
    }

    /// Whether it needs no kernel and no reduction of the host's.
    #[inline(always)]
    pub(crate) fn needs_only_buffers(&self) -> bool {
        self.executable().kernels.is_empty() && self.executable().reductions.is_empty()
    }

    #[inline(always)]
    pub(crate) fn execute(&self, run: Box<Run>) -> Result<Box<Run>> {
        self.0.communicator.scheduler().execute(run)
    }

    #[inline]
    fn recycle(&self, run: Box<Run>) {
        self.0.spare_runs.borrow_mut().push(run);
    }
}
