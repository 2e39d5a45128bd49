//! Runs a subcommand on every rank: as threads, or as the processes that a launcher started.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use goalc::runtime::{Communicator, Options};
use goalc::{Error, ErrorKind, Result, files};

use super::exit::{self, Deadline};
use crate::cli::args::values;

#[derive(clap::Args)]
pub struct Patience {
    /// End the job if one run of a schedule, or one wait for other ranks, takes longer
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    pub timeout: Option<Duration>,
}

impl Patience {
    /// The default options of a communicator, with this timeout.
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.timeout = self.timeout;
        options
    }
}

fn variable(names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// This process's rank, if `mpirun` or `srun` started it. A lone Slurm task is as likely to be someone's shell.
pub fn launched_rank() -> Option<usize> {
    let is_slurm_job = variable(&["SLURM_STEP_NUM_TASKS"]).is_some_and(|tasks| tasks > 1);
    variable(&["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"])
        .or(variable(&["SLURM_PROCID"]).filter(|_| is_slurm_job))
}

/// How many processes the launcher says that it started.
pub fn launched_size() -> Option<usize> {
    launched_rank().and(variable(&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"]))
}

/// Lets rank 0 do a subcommand for the whole job. Processes that were given another one would wait for ever.
pub fn leave_to_rank_zero() -> Result<()> {
    if variable(&["OMPI_NUM_APP_CTX"]).is_some_and(|commands| commands > 1) {
        let cause = "rank 0 does this subcommand alone, so the ranks of its job cannot be given different commands";
        return Err(Error::new(ErrorKind::Usage, cause));
    }
    Ok(())
}

/// `ranks` is what `--ranks` said. Without it and without a launcher, there are `default_ranks()` threads.
///
/// An error of any rank ends the job, and one that all ranks share is printed once.
pub fn on_ranks(
    ranks: Option<usize>,
    default_ranks: impl FnOnce() -> Result<usize>,
    options: &Options,
    body: impl Fn(&Communicator) -> Result<()> + Sync,
) -> Result<()> {
    let body = |world: &Communicator| exit::catch_panic(|| body(world));
    match launched_rank() {
        Some(_) => on_processes(ranks, options, body),
        None => on_threads(ranks.map_or_else(default_ranks, Ok)?, options, body),
    }
}

/// Finds out before long work whether rank 0 could write these files.
pub fn ensure_writable<'a>(world: &Communicator, paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    world.agree(paths.into_iter().filter(|_| world.rank() == 0).try_for_each(|path| files::ensure_writable(path)))
}

fn on_threads(ranks: usize, options: &Options, body: impl Fn(&Communicator) -> Result<()> + Sync) -> Result<()> {
    /// How long the others have to notice that a rank has failed. One that is deep in a kernel will not.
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
    const SLOW_START: Duration = Duration::from_secs(10);

    let bound_wait_to = |what: &str| {
        let cause = format!("rank {} timed out, waiting for all ranks to {what}", launched_rank().unwrap_or(0));
        options.timeout.map(|timeout| Deadline::new(timeout.max(SLOW_START), Error::new(ErrorKind::Failed, cause)))
    };
    let starting = bound_wait_to("start");
    let threading = if options.progress_thread { mpi::Threading::Multiple } else { mpi::Threading::Funneled };
    let (universe, _) =
        mpi::initialize_with_threading(threading).ok_or_else(|| Error::new(ErrorKind::Failed, "MPI did not start"))?;
    let world = Communicator::from_mpi(&universe.world(), options)?;
    drop(starting);
    if let Err(error) = ensure_one_job(&world, ranks).and_then(|()| body(&world)) {
        exit::let_rank_zero_speak();
        return Err(world.abort(error));
    }
    let _finishing = bound_wait_to("finish");
    drop((world, universe));
    Ok(())
}

#[cfg(feature = "mpi")]
fn ensure_one_job(world: &Communicator, ranks: Option<usize>) -> Result<()> {
    let (size, usage) = (world.size(), |message| Err(Error::new(ErrorKind::Usage, message)));
    if let Some(started) = launched_size().filter(|&started| started != size) {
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
