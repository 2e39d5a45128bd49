//! `goalc bench`: times goalc's collectives, and under a launcher MPI's own in the same run.

use std::path::PathBuf;

use goalc::Result;
use goalc::collective::{Collectives, Tuning};

use crate::cli::args::paths::Paths;
use crate::cli::process::job;
use crate::cli::process::output::Output;
use crate::cli::timing::measure::{Implementation, TimingArgs};
use crate::cli::timing::native;
use crate::cli::timing::timings::{Row, Timings};

/// Time goalc's collectives, beside MPI's own when under mpirun
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc bench bcast --ranks 2 --sizes 8,4KiB --time 0.01
  mpirun -n 2 goalc bench allreduce --sizes 8,1MiB --plot allreduce.svg")]
pub struct Arguments {
    #[command(flatten)]
    timing: TimingArgs,
    /// Time this many calls at once: as a group for goalc, and one by one for MPI
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    group: u16,
    /// A tuning file, as `goalc tune` writes it
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
    /// Also draw the times
    #[arg(long, value_name = "F.svg")]
    plot: Option<PathBuf>,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    Paths::default()
        .reads(&arguments.timing.machine)
        .reads(&arguments.tuning)
        .writes(&arguments.plot)
        .ensure_separate()?;
    let tuning = arguments.tuning.as_ref().map(Tuning::open).transpose()?.unwrap_or_default();
    arguments.timing.on_ranks(|world| {
        job::ensure_writable(world, &arguments.plot)?;
        let (control, mut collectives) = (Collectives::new(world), Collectives::new(world));
        collectives.set_tuning(tuning.clone())?;
        let own: Implementation = match arguments.group {
            1 => Box::new(|problem| collectives.run(problem.call())),
            _ => Box::new(|problem| collectives.run_group(&mut problem.calls().collect::<Vec<_>>())),
        };
        let (names, implementations): (Vec<_>, Vec<_>) =
            [("goalc", own)].into_iter().chain(native::implementations()).unzip();
        let mut rows = Vec::new();
        for problem in arguments.timing.problems(world.size(), arguments.group.into()) {
            let mut problem = problem?;
            let seconds = names
                .iter()
                .copied()
                .zip(arguments.timing.time_each(&control, &mut problem, &implementations)?)
                .collect();
            rows.push(Row {
                collective: problem.collective,
                bytes: problem.bytes,
                choice: collectives.choice(&problem.call())?,
                seconds,
            });
        }
        let timings = Timings::new(world.size(), rows);
        if world.rank() > 0 {
            return Ok(());
        }
        arguments.plot.iter().try_for_each(|path| timings.plot(path))?;
        output.result(&timings, &timings)
    })
}
