//! Runs a call on a communicator that goalc has taken over.

use goalc::collective::{Call, Collectives};
use goalc::lang::{Instance, Template};
use goalc::runtime::{Bind, Communicator, Options};
use goalc::schedule::{Collective, ElementType};
use goalc::{Result, check};
use mpi::ffi::{MPI_Comm, MPI_Op};

use crate::datatype::Buffer;
use crate::economy::{Economy, PrivateCounts, Shape, digest};
use crate::log::{self, Reason};
use crate::reduction::{self, Reduction};
use crate::registry::largest;
use crate::settings::{SETTINGS, Source};

/// Bytes for each rank.
pub enum Counts {
    Equal,
    /// All ranks know them.
    Shared(Vec<usize>),
    /// What this rank sends and receives, which no other knows.
    Private(Vec<usize>, Vec<usize>),
}

/// A call whose arguments have been read.
pub struct Job {
    pub collective: Collective,
    pub root: usize,
    /// Without it, the call is in place.
    pub src: Option<Buffer>,
    pub dst: Buffer,
    /// In place, a rank may only give data.
    pub has_result: bool,
    pub op: Option<MPI_Op>,
    /// The bytes in MPI's count, or in all shared counts.
    pub bytes: usize,
    pub counts: Counts,
}

#[derive(Clone, Copy)]
enum Route {
    Library,
    Mpi,
    /// With the type of its buffers, if it has no parameter for that.
    Own(Option<ElementType>),
}

pub struct Context {
    pub rank: usize,
    pub size: usize,
    collectives: Collectives,
    /// In the order of [`Collective::ALL`].
    routes: Vec<Route>,
    economy: Economy,
    private: PrivateCounts,
}

/// # Safety
/// All ranks of a live intracommunicator must call this.
pub unsafe fn join(handle: MPI_Comm, options: &Options) -> Result<Communicator> {
    // SAFETY: the caller vouches for the handle.
    unsafe { Communicator::from_mpi_handle((&raw const handle).cast(), options) }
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
    let own = Instance::new().hosts(world.hosts().clone()).only_rank(world.rank());
    Ok(Route::Own(match template.num_ranks(&own.clone().define("T", ElementType::U8)) {
        Ok(_) => None,
        Err(_) => template.instantiate(&own)?.buffers().iter().find(|b| b.role.is_input()).map(|buffer| buffer.element),
    }))
}

impl Context {
    /// # Safety
    /// All ranks of a live intracommunicator must call this.
    pub unsafe fn new(handle: MPI_Comm) -> Result<Self> {
        // SAFETY: the caller promises it.
        let world = unsafe { join(handle, &SETTINGS.options) }?;
        let mut collectives = Collectives::new(&world);
        SETTINGS.tuning.clone().map_or(Ok(()), |tuning| collectives.set_tuning(tuning))?;
        let routes = Collective::ALL.iter().zip(&SETTINGS.sources).map(|(&collective, source)| match source {
            Source::Library => Ok(Route::Library),
            Source::Mpi => Ok(Route::Mpi),
            Source::Own(template, setting) => install(&mut collectives, collective, template, setting),
        });
        let routes = routes.collect::<Result<_>>()?;
        let (economy, private) = Default::default();
        Ok(Self { rank: world.rank(), size: world.size(), collectives, routes, economy, private })
    }

    /// # Safety
    /// All ranks of `handle`, which this is the context of, must be making the call.
    #[inline]
    pub unsafe fn run(&mut self, handle: MPI_Comm, job: &Job) -> Result<(), Reason> {
        let route = match (self.routes[job.collective as usize], &job.counts) {
            (Route::Mpi, _) => return Err(Reason::Setting),
            (route, Counts::Equal) => route,
            _ => Route::Library,
        };
        let operand = job.src.as_ref().unwrap_or(&job.dst);
        let (element, reduction) = match (job.op, route) {
            (Some(op), _) => reduction::of(op, operand).map(|(element, reduction)| (element, Some(reduction)))?,
            (None, Route::Own(Some(element))) => (element, None),
            (None, _) => (ElementType::U8, None),
        };
        let run = |call: Call| self.collectives.run(call).unwrap_or_else(|error| log::fail(error));
        if let Counts::Private(sent, received) = &job.counts {
            // SAFETY: all ranks are here, and have counted the same calls.
            self.private.admit(digest(&(sent, received)), |own| unsafe { largest(handle, [own]) }[0])?;
            return job.lend(element, None, |call| {
                run(call);
                Ok(())
            });
        } else if job.bytes == 0 && job.collective != Collective::Barrier {
            return Err(Reason::Empty);
        } else if let Route::Own(fixed) = route {
            let is_whole = job.bytes.is_multiple_of(element.size());
            if !is_whole || fixed.is_some_and(|fixed| fixed != element) || matches!(reduction, Some(Reduction::User(_)))
            {
                return Err(Reason::OwnSchedule);
            }
        }
        let counts = if let Counts::Shared(counts) = &job.counts { digest(counts) } else { 0 };
        let shape = Shape { collective: job.collective, element, root: job.root, bytes: job.bytes, counts };
        job.lend(element, reduction, |call| {
            if let Route::Library = route {
                self.economy
                    .admit(shape, || self.collectives.choice(&call).is_ok_and(|choice| choice.mpi_is_faster))?;
            }
            run(call);
            Ok(())
        })
    }
}

impl Job {
    /// Makes a call of it, on copies of those buffers that are not plain, aligned and apart.
    #[inline]
    fn lend(
        &self,
        element: ElementType,
        reduction: Option<Reduction>,
        run: impl FnOnce(Call) -> Result<(), Reason>,
    ) -> Result<(), Reason> {
        let shift = element.size().trailing_zeros();
        let alignment = element.size().min(align_of::<u64>());
        let (mut staged_src, mut staged_dst) = (None, None);
        let dst = self.dst.direct(alignment).unwrap_or_else(|| {
            let start = staged_dst.insert(self.dst.stage(self.src.is_none())).as_mut_ptr().cast();
            start..start
        });
        let src = self.src.as_ref().map(|src| {
            // MPI forbids overlapping buffers, but its libraries let many programs get away with them.
            let direct = src.direct(alignment).filter(|src| src.end <= dst.start || dst.end <= src.start);
            let start =
                direct.map_or_else(|| staged_src.insert(src.stage(true)).as_ptr().cast(), |src| src.start.cast_const());
            (start, src.bytes >> shift)
        });
        // SAFETY: each is a buffer of the program's call or a copy that outlives this, and they do not overlap.
        let call =
            unsafe { Call::raw(self.collective, element, src, (dst.start, self.dst.bytes >> shift)) }.root(self.root);
        let (elements, apply): (Vec<_>, _);
        let call = match &self.counts {
            Counts::Equal => call,
            Counts::Shared(counts) => {
                elements = counts.iter().map(|bytes| bytes >> shift).collect();
                call.counts(&elements)
            }
            Counts::Private(sent, received) => call.exchanging(sent, received),
        };
        run(match reduction {
            None => call,
            Some(Reduction::BuiltIn(op)) => call.op(op),
            Some(Reduction::User(op)) => {
                let commutes = op.commutes;
                // SAFETY: the runtime passes regions of `count` elements that are identical or apart.
                apply = move |left, right, into, count| unsafe { op.apply(left, right, into, count) };
                call.reduction(Bind::raw_reduction("user", element, commutes, &apply))
            }
        })?;
        if let Some(mut staged) = staged_dst.filter(|_| self.has_result) {
            self.dst.unstage(&mut staged);
        }
        Ok(())
    }
}
