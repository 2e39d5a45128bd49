//! What goalc keeps for one of the program's communicators, and how it runs a job there.

use goalc::collective::{Call, Collectives};
use goalc::lang::{Instance, Template};
use goalc::runtime::{Communicator, Detached};
use goalc::schedule::{Collective, ElementType};
use goalc::{Result, check};
use mpi::ffi::MPI_Comm;

use crate::admission::{OrderDependence, PlanAdmission, Shape};
use crate::job::Job;
use crate::log::{self, Reason};
use crate::native;
use crate::reduction::{self, Reduction};
use crate::settings::{SETTINGS, Source};
use crate::stack::on_large_stack;

/// Bytes from which a reduction is long enough to first ask whether any rank's data is on a GPU. A shorter one is
/// staged through the host by those ranks.
const GPU_VOTE_BYTES: usize = 256 << 10;

/// Who runs a collective's calls, by the settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Library,
    Mpi,
    /// The user's schedule, with the type of its buffers if it has no parameter for that.
    UserSchedule(Option<ElementType>),
}

/// Plans, and the decisions on which calls get one.
pub struct Planner {
    pub collectives: Collectives,
    pub admission: PlanAdmission,
}

pub struct Context {
    pub rank: usize,
    pub size: usize,
    /// For the program's calls.
    planner: Planner,
    /// For goalc's own calls on envelopes, which users' schedules must not serve.
    pub envelope_planner: Planner,
    /// In the order of [`Collective::ALL`].
    routes: Vec<Route>,
    /// Whether any process of the job has a CUDA driver.
    may_have_gpus: bool,
}

impl Planner {
    /// Collective, if there is a tuning file.
    pub fn new(world: &Communicator) -> Result<Self> {
        let mut collectives = Collectives::new(world);
        if let Some(tuning) = &SETTINGS.tuning {
            collectives.set_tuning(tuning.clone())?;
        }
        Ok(Self { collectives, admission: PlanAdmission::default() })
    }

    /// Runs a call. An error ends the job, since other ranks are already waiting.
    #[inline(always)]
    fn run(&self, call: Call) {
        match self.collectives.run_if_planned(&call) {
            Some(outcome) => outcome.unwrap_or_else(|error| log::fail(error)),
            None => self.plan_and_run(call),
        }
    }

    #[cold]
    fn plan_and_run(&self, call: Call) {
        let run = |call| self.collectives.run(call).unwrap_or_else(|error| log::fail(error));
        if self.collectives.is_planned(&call) { run(call) } else { on_large_stack(|| run(call)) }
    }

    /// Starts a call, and returns its run unless that has finished at once.
    ///
    /// # Safety
    /// Its buffers and its reduction must be valid until the run has ended.
    #[inline(always)]
    pub unsafe fn start(&self, call: Call) -> Option<Detached> {
        // SAFETY: the caller promises it, and counts are read only until the run has started.
        let call = unsafe { std::mem::transmute::<Call, Call<'static>>(call) };
        match self.collectives.start_if_planned(&call) {
            Some(outcome) => outcome.unwrap_or_else(|error| log::fail(error)),
            None => self.plan_and_start(call),
        }
    }

    #[cold]
    fn plan_and_start(&self, call: Call<'static>) -> Option<Detached> {
        let start = |call| self.collectives.start_detached(call).unwrap_or_else(|error| log::fail(error));
        if self.collectives.is_planned(&call) { start(call) } else { on_large_stack(|| start(call)) }
    }

    /// Runs a call on bytes with equal blocks of that size, unless it is not worth a plan.
    #[inline(always)]
    pub fn try_run(&mut self, collective: Collective, root: usize, bytes: usize, call: Call) -> Result<(), Reason> {
        let shape =
            Shape { collective, element: ElementType::U8, order: OrderDependence::None, root, bytes, counts: 0 };
        self.admission.admit(shape, || compare_with_mpi(&self.collectives, &call))?;
        self.run(call);
        Ok(())
    }
}

/// Fails if MPI's own collective was measured to be faster.
#[cold]
fn compare_with_mpi(collectives: &Collectives, call: &Call) -> Result<(), Reason> {
    on_large_stack(|| match collectives.choice(call) {
        Ok(choice) if choice.mpi_is_faster => Err(Reason::MeasuredSlower),
        _ => Ok(()),
    })
}

/// Sets up a user's schedule, unless it is for another number of ranks.
fn install(collectives: &mut Collectives, collective: Collective, template: &Template, setting: &str) -> Result<Route> {
    let world = collectives.communicator().clone();
    if let Some(ranks) = template.num_ranks(&Instance::new()).ok().filter(|&ranks| ranks != world.size()) {
        check::check(&template.instantiate(&Instance::new())?)?;
        if world.rank() == 0 {
            log::say(format_args!("warning: {setting} is for {ranks} ranks, so calls on {} go to MPI", world.size()));
        }
        return Ok(Route::Mpi);
    }
    collectives.set_schedule(collective, template.clone())?;
    log::info(format_args!("{setting} serves on {} ranks, and is proved for each new size", world.size()));
    let instance = Instance::new().hosts(world.hosts().clone()).only_rank(world.rank());
    let takes_any_type = template.num_ranks(&instance.clone().define("T", ElementType::U8)).is_ok();
    if takes_any_type {
        return Ok(Route::UserSchedule(None));
    }
    let part = template.instantiate(&instance)?;
    let input = part.buffers().iter().find(|buffer| buffer.role.is_input());
    Ok(Route::UserSchedule(input.map(|buffer| buffer.element)))
}

impl Context {
    /// Collective.
    pub fn new(world: &Communicator, may_have_gpus: bool) -> Result<Self> {
        let mut planner = Planner::new(world)?;
        let routes = Collective::ALL.iter().zip(&SETTINGS.sources).map(|(&collective, source)| match source {
            Source::Library => Ok(Route::Library),
            Source::Mpi => Ok(Route::Mpi),
            Source::UserSchedule { template, setting } => {
                install(&mut planner.collectives, collective, template, setting)
            }
        });
        let routes = routes.collect::<Result<_>>()?;
        let envelope_planner = Planner::new(world)?;
        Ok(Self { rank: world.rank(), size: world.size(), planner, envelope_planner, routes, may_have_gpus })
    }

    pub fn world(&self) -> &Communicator {
        self.planner.collectives.communicator()
    }

    /// Roughly the bytes that its plans take.
    pub fn footprint(&self) -> u64 {
        self.planner.collectives.footprint() + self.envelope_planner.collectives.footprint()
    }

    /// Frees the plans of the program's calls. They are made again if they are needed, so other ranks need not know.
    pub fn forget_plans(&mut self) {
        self.planner.collectives.forget_plans();
    }

    /// A user's schedule serves only calls with equal counts.
    #[inline(always)]
    pub fn route(&self, collective: Collective, has_equal_counts: bool) -> Route {
        match self.routes[collective as usize] {
            Route::UserSchedule(_) if !has_equal_counts => Route::Library,
            route => route,
        }
    }

    /// Runs a job whose counts are equal or shared, or says why all ranks leave it to MPI.
    ///
    /// # Safety
    /// All ranks of `comm`, which this is the context of, must be making the call.
    #[inline(always)]
    pub unsafe fn try_run(&mut self, comm: MPI_Comm, job: &Job) -> Result<(), Reason> {
        let route = self.route(job.collective, job.has_equal_counts());
        let (element, reduction) = match (job.op, route) {
            (_, Route::Mpi) => return Err(Reason::Setting),
            (Some(op), _) => {
                let (element, reduction) = reduction::of(op, job.src.as_ref().unwrap_or(&job.dst))?;
                (element, Some(reduction))
            }
            (None, Route::UserSchedule(Some(element))) => (element, None),
            (None, _) => (ElementType::U8, None),
        };
        let reduction = reduction.as_ref();
        let has_user_op = reduction.is_some_and(Reduction::is_users);
        if job.bytes == 0 && job.collective != Collective::Barrier {
            return Err(Reason::Empty);
        }
        // A user's operation may expect the GPU's addresses, so its data is never staged.
        let asks_about_gpus = self.may_have_gpus && reduction.is_some() && (job.bytes >= GPU_VOTE_BYTES || has_user_op);
        // SAFETY: all ranks are here, and have the same size and kind of operation.
        if asks_about_gpus && unsafe { native::largest(comm, [job.is_on_gpu().into()]) } == [1] {
            return Err(Reason::Gpu);
        }
        if let Route::UserSchedule(fixed) = route {
            let fits = job.bytes.is_multiple_of(element.size()) && fixed.is_none_or(|fixed| fixed == element);
            if !fits || matches!(reduction, Some(Reduction::InMpi(_))) {
                return Err(Reason::UserSchedule);
            }
        } else {
            let shape = job.shape(element, reduction, self.size);
            let Planner { collectives, admission } = &mut self.planner;
            // SAFETY: the comparison does not run the call.
            let compare = || unsafe { job.outline(element, reduction, |call| compare_with_mpi(collectives, &call)) };
            admission.admit(shape, compare)?;
        }
        job.lend(element, reduction, |call| self.planner.run(call));
        Ok(())
    }

    /// Runs a job on bytes with unequal counts, whether or not it is worth a plan.
    pub fn run(&mut self, job: &Job) {
        job.lend(ElementType::U8, None, |call| self.planner.run(call));
    }
}
