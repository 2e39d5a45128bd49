//! `goalc tune`

use std::path::PathBuf;

use goalc::Result;
use goalc::collective::{Choice, Collectives, Tuning};
use goalc::runtime::Communicator;

use crate::cli::args::paths::Paths;
use crate::cli::process::job;
use crate::cli::process::output::Output;
use crate::cli::timing::measure::{Contender, ContestArgs, Problem};
use crate::cli::timing::native;
use crate::cli::timing::timings::{Row, Timings};

/// The model is trusted to put the best choice among this many.
const FINALISTS: usize = 8;

/// Measure which algorithm is fastest for each collective and size, and write a tuning file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc tune bcast --ranks 2 --sizes 8,4KiB --time 0.01
  mpirun -n 64 goalc tune -o tuning.toml")]
pub struct Arguments {
    #[command(flatten)]
    contest: ContestArgs,
    /// The tuning file. What it holds for other sizes, collectives and jobs is kept
    #[arg(short, long, value_name = "FILE", default_value = "tuning.toml")]
    output: PathBuf,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    Paths::default().reads(&arguments.contest.machine).writes([&arguments.output]).ensure_separate()?;
    let earlier = if arguments.output.is_file() { Tuning::open(&arguments.output)? } else { Tuning::default() };
    arguments.contest.on_ranks(|world| {
        job::ensure_writable(world, [&arguments.output])?;
        let (referee, mut tuning, mut rows) = (Collectives::new(world), earlier.clone(), Vec::new());
        for problem in arguments.contest.problems(world.size(), 1) {
            let mut problem = problem?;
            let finalists = finalists(referee.candidates(&problem.call())?);
            let mut contenders =
                finalists.iter().map(|choice| forced(world, &problem, choice)).collect::<Result<Vec<_>>>()?;
            contenders.extend(native::contenders().into_iter().take(1).map(|(_, blocking)| blocking));
            let seconds = arguments.contest.race(&referee, &mut problem, &contenders)?;
            for (Choice { algorithm, segment, .. }, seconds) in
                finalists.iter().zip(&seconds).filter(|_| world.rank() == 0)
            {
                tracing::info!(bytes = problem.bytes, algorithm, segment, seconds);
            }
            let blocking = seconds.get(finalists.len()).copied();
            let (mut choice, best) =
                finalists.into_iter().zip(seconds).min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a candidate");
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

/// Each algorithm's best form first, so that the segment sizes of one do not crowd out the others.
fn finalists(candidates: Vec<Choice>) -> Vec<Choice> {
    let place =
        |at: usize| candidates[..at].iter().filter(|better| better.algorithm == candidates[at].algorithm).count();
    let mut order: Vec<_> = (0..candidates.len()).collect();
    order.sort_by_key(|&at| place(at));
    order.into_iter().take(FINALISTS).map(|at| candidates[at].clone()).collect()
}

fn forced(world: &Communicator, problem: &Problem, choice: &Choice) -> Result<Contender<'static>> {
    let (mut collectives, mut tuning) = (Collectives::new(world), Tuning::default());
    tuning.record(world.hosts(), problem.collective, 8 * problem.count as u64, choice.clone());
    collectives.set_tuning(tuning)?;
    Ok(Box::new(move |problem| collectives.run(problem.call())))
}
