//! Runs a subcommand on every rank: as threads, or as the processes that a launcher started.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use goalc::runtime::{Communicator, Options};
use goalc::{Error, ErrorKind, Result, files};

use super::exit::{self, Deadline};
use super::launcher;
use crate::cli::args::values;

/// The `--timeout` of every subcommand that runs on ranks.
#[derive(clap::Args)]
pub struct TimeoutArgs {
    /// End the job if one run of a schedule, or one wait for other ranks, takes longer
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    pub timeout: Option<Duration>,
}

impl TimeoutArgs {
    /// The default options of a communicator, with this timeout.
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.timeout = self.timeout;
        options
    }
}

/// Runs `body` on every rank. `ranks` is the value of `--ranks`. Without it and without a launcher, there are
/// as many threads as the machine's topology has ranks, or else `default_ranks()`.
///
/// An error of any rank ends the job, and one that all ranks share is printed once.
pub fn on_ranks(
    ranks: Option<usize>,
    default_ranks: impl FnOnce() -> Result<usize>,
    options: &Options,
    body: impl Fn(&Communicator) -> Result<()> + Sync,
) -> Result<()> {
    let body = |world: &Communicator| exit::catch_panic(|| body(world));
    let topology = options.machine.as_ref().and_then(|machine| machine.topology.as_ref());
    let default_ranks = || topology.map_or_else(default_ranks, |topology| Ok(topology.num_ranks()));
    match launcher::rank() {
        Some(_) => on_processes(ranks, options, body),
        None => on_threads(ranks.map_or_else(default_ranks, Ok)?, options, body),
    }
}

/// Finds out before long work whether rank 0 could write these files.
pub fn ensure_writable<'a>(world: &Communicator, paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    world.agree(paths.into_iter().filter(|_| world.rank() == 0).try_for_each(|path| files::ensure_writable(path)))
}

fn on_threads(ranks: usize, options: &Options, body: impl Fn(&Communicator) -> Result<()> + Sync) -> Result<()> {
    /// How long the other ranks have to notice that one has failed, before the process ends. A rank in a long kernel
    /// does not notice.
    const GRACE: Duration = Duration::from_secs(2);

    let deadline = OnceLock::new();
    let body = |world: &Communicator| {
        body(world).inspect_err(|error| _ = deadline.get_or_init(|| Deadline::new(GRACE, error.clone())))
    };
    Communicator::threads(ranks, options, body).map(drop)
}

#[cfg(feature = "mpi")]
fn on_processes(ranks: Option<usize>, options: &Options, body: impl Fn(&Communicator) -> Result<()>) -> Result<()> {
    /// MPI is given at least this long to start and to finish, however short the timeout.
    const MIN_STARTUP_TIMEOUT: Duration = Duration::from_secs(10);

    let bound_wait_to = |what: &str| {
        let cause = format!("rank {} timed out, waiting for all ranks to {what}", launcher::rank().unwrap_or(0));
        options
            .timeout
            .map(|timeout| Deadline::new(timeout.max(MIN_STARTUP_TIMEOUT), Error::new(ErrorKind::Failed, cause)))
    };
    let starting = bound_wait_to("start");
    let threading = if options.progress_thread { mpi::Threading::Multiple } else { mpi::Threading::Funneled };
    let (universe, _) =
        mpi::initialize_with_threading(threading).ok_or_else(|| Error::new(ErrorKind::Failed, "MPI did not start"))?;
    let world = Communicator::from_mpi(&universe.world(), options)?;
    drop(starting);
    if let Err(error) = ensure_one_job(&world, ranks).and_then(|()| body(&world)) {
        exit::wait_for_rank_zero_to_report();
        return Err(world.abort(error));
    }
    let _finishing = bound_wait_to("finish");
    drop((world, universe));
    Ok(())
}

/// Checks that MPI, the launcher and `--ranks` agree on the size, and that all ranks have one command line.
#[cfg(feature = "mpi")]
fn ensure_one_job(world: &Communicator, ranks: Option<usize>) -> Result<()> {
    let (size, usage) = (world.size(), |message| Err(Error::new(ErrorKind::Usage, message)));
    if let Some(started) = launcher::size().filter(|&started| started != size) {
        let cause = "the launcher belongs to another MPI than the one that goalc was built with";
        return usage(format!("{started} processes were started, but MPI sees {size}: {cause}"));
    }
    super::command_line::compare(world)?;
    match ranks.filter(|&ranks| ranks != size) {
        Some(ranks) => usage(format!("--ranks is {ranks}, but the MPI job has {size} processes")),
        None => Ok(()),
    }
}

#[cfg(not(feature = "mpi"))]
fn on_processes(_: Option<usize>, _: &Options, _: impl Fn(&Communicator) -> Result<()>) -> Result<()> {
    let advice = "build it with `--features mpi`, or start it directly and give --ranks";
    Err(Error::new(
        ErrorKind::Usage,
        format!("this goalc was built without MPI, but an MPI launcher started it: {advice}"),
    ))
}
