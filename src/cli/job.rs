//! Runs a subcommand on every rank: as threads, or as the processes that a launcher started.

use goalc::runtime::{Communicator, Options};
use goalc::{Error, ErrorKind, Result};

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

/// `ranks` is what `--ranks` said. Without it and without a launcher, there are `default_ranks()` threads.
///
/// An error of any rank ends the job, and one that all ranks share is printed once.
pub fn on_ranks(
    ranks: Option<usize>,
    default_ranks: impl FnOnce() -> Result<usize>,
    options: &Options,
    body: impl Fn(&Communicator) -> Result<()> + Sync,
) -> Result<()> {
    match launched_rank() {
        Some(_) => on_processes(ranks, options, body),
        None => Communicator::threads(ranks.map_or_else(default_ranks, Ok)?, options, body).map(drop),
    }
}

#[cfg(feature = "mpi")]
fn on_processes(ranks: Option<usize>, options: &Options, body: impl Fn(&Communicator) -> Result<()>) -> Result<()> {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    /// How long another rank leaves rank 0 to report the same error first.
    const COURTESY: std::time::Duration = std::time::Duration::from_secs(1);

    let threading = if options.progress_thread { mpi::Threading::Multiple } else { mpi::Threading::Funneled };
    let (universe, _) =
        mpi::initialize_with_threading(threading).ok_or_else(|| Error::new(ErrorKind::Failed, "MPI did not start"))?;
    let world = Communicator::from_mpi(&universe.world(), options)?;
    let result = match (ranks, launched_size()) {
        (_, Some(started)) if started != world.size() => {
            let cause = "the launcher belongs to another MPI than the one that goalc was built with";
            Err(Error::new(
                ErrorKind::Usage,
                format!("{started} processes were started, but MPI sees {}: {cause}", world.size()),
            ))
        }
        (Some(ranks), _) if ranks != world.size() => Err(Error::new(
            ErrorKind::Usage,
            format!("--ranks is {ranks}, but the MPI job has {} processes", world.size()),
        )),
        _ => catch_unwind(AssertUnwindSafe(|| body(&world)))
            .unwrap_or_else(|_| Err(Error::new(ErrorKind::Failed, format!("rank {} panicked", world.rank())))),
    };
    result.map_err(|error| {
        std::thread::sleep(COURTESY * u32::from(world.rank() > 0));
        world.abort(error)
    })
}

#[cfg(not(feature = "mpi"))]
fn on_processes(_: Option<usize>, _: &Options, _: impl Fn(&Communicator) -> Result<()>) -> Result<()> {
    let advice = "build it with `--features mpi`, or start it directly and give --ranks";
    Err(Error::new(
        ErrorKind::Usage,
        format!("this goalc was built without MPI, but an MPI launcher started it: {advice}"),
    ))
}
