//! `goalc tune`: times the algorithms that the model ranks highest, and records the fastest for each size.

use std::path::PathBuf;

use goalc::Result;
use goalc::collective::{Choice, Collectives, Tuning};
use goalc::runtime::Communicator;

use crate::cli::args::paths::Paths;
use crate::cli::process::job;
use crate::cli::process::output::Output;
use crate::cli::timing::measure::{Implementation, Problem, TimingArgs};
use crate::cli::timing::native;
use crate::cli::timing::timings::{Row, Timings};

/// How many of the model's best candidates are timed. The fastest is trusted to be among them.
const MAX_TIMED_CANDIDATES: usize = 8;

/// Measure which algorithm is fastest for each collective and size, and write a tuning file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc tune bcast --ranks 2 --sizes 8,4KiB --time 0.01
  mpirun -n 64 goalc tune -o tuning.toml")]
pub struct Arguments {
    #[command(flatten)]
    timing: TimingArgs,
    /// The tuning file. What it holds for other sizes, collectives and jobs is kept
    #[arg(short, long, value_name = "FILE", default_value = "tuning.toml")]
    output: PathBuf,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    Paths::default().reads(&arguments.timing.machine).writes([&arguments.output]).ensure_separate()?;
    let earlier = if arguments.output.is_file() { Tuning::open(&arguments.output)? } else { Tuning::default() };
    arguments.timing.on_ranks(|world| {
        job::ensure_writable(world, [&arguments.output])?;
        let (control, mut tuning, mut rows) = (Collectives::new(world), earlier.clone(), Vec::new());
        for problem in arguments.timing.problems(world.size(), 1) {
            let mut problem = problem?;
            let shortlist = shortlist(control.candidates(&problem.call())?);
            let mut implementations =
                shortlist.iter().map(|choice| forced(world, &problem, choice)).collect::<Result<Vec<_>>>()?;
            implementations.extend(native::implementations().into_iter().take(1).map(|(_, blocking)| blocking));
            let seconds = arguments.timing.time_each(&control, &mut problem, &implementations)?;
            for (Choice { algorithm, segment, .. }, seconds) in
                shortlist.iter().zip(&seconds).filter(|_| world.rank() == 0)
            {
                tracing::info!(bytes = problem.bytes, algorithm, segment, seconds);
            }
            let blocking = seconds.get(shortlist.len()).copied();
            let (mut choice, best) =
                shortlist.into_iter().zip(seconds).min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a candidate");
            choice.mpi_is_faster = blocking.is_some_and(|blocking| blocking < best);
            tuning.record(world.hosts(), problem.collective, 8 * problem.count as u64, choice.clone());
            let seconds =
                [("goalc", best)].into_iter().chain(blocking.map(|blocking| ("blocking", blocking))).collect();
            rows.push(Row { collective: problem.collective, bytes: problem.bytes, choice, seconds });
        }
        let timings = Timings::new(world.size(), rows);
        if world.rank() > 0 {
            Ok(())
        } else {
            tuning.save(&arguments.output).and_then(|()| output.result(&timings, &timings))
        }
    })
}

/// The candidates to time, from a list with the best first. Each algorithm's best segment size comes before any second
/// best, so that one algorithm does not take all the places.
fn shortlist(candidates: Vec<Choice>) -> Vec<Choice> {
    let place =
        |at: usize| candidates[..at].iter().filter(|better| better.algorithm == candidates[at].algorithm).count();
    let mut order: Vec<_> = (0..candidates.len()).collect();
    order.sort_by_key(|&at| place(at));
    order.into_iter().take(MAX_TIMED_CANDIDATES).map(|at| candidates[at].clone()).collect()
}

/// The implementation that always makes this choice.
fn forced(world: &Communicator, problem: &Problem, choice: &Choice) -> Result<Implementation<'static>> {
    let (mut collectives, mut tuning) = (Collectives::new(world), Tuning::default());
    tuning.record(world.hosts(), problem.collective, 8 * problem.count as u64, choice.clone());
    collectives.set_tuning(tuning)?;
    Ok(Box::new(move |problem| collectives.run(problem.call())))
}
