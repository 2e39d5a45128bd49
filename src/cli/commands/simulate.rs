//! `goalc simulate`: predicts when each rank of a schedule finishes.

use std::path::PathBuf;
use std::time::Duration;

use goalc::Result;

use crate::cli::args::prediction::Prediction;
use crate::cli::args::schedule::ScheduleArgs;
use crate::cli::process::output::Output;

/// More ranks than this are listed only with --json.
const MOST_LISTED: usize = 16;

/// Predict how long a schedule takes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc simulate allreduce/ring --ranks 64 -D n=1000000 --machine cluster.toml --optimize
  goalc simulate classic.goal --model loggopsim -L 1000 -G 2")]
pub struct Arguments {
    #[command(flatten)]
    schedule: ScheduleArgs,
    /// Optimise the schedule first, as `goalc run` does
    #[arg(long)]
    optimize: bool,
    /// Write a trace for ui.perfetto.dev
    #[arg(long, value_name = "F.json")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    prediction: Prediction,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    arguments.schedule.paths().writes(&arguments.trace).ensure_separate()?;
    let (mut schedule, machine) = arguments.schedule.instantiate()?;
    let predictor = arguments.prediction.predictor(machine.clone())?;
    if arguments.optimize {
        schedule = predictor.optimize(&schedule, &machine)?;
    }
    let per_rank = match &arguments.trace {
        Some(path) => {
            let timeline = predictor.timeline(&schedule)?;
            timeline.save_trace(&schedule, path)?;
            timeline.per_rank().to_vec()
        }
        None => predictor.per_rank(&schedule)?,
    };
    let (last, finish) = per_rank.iter().copied().enumerate().rev().max_by_key(|rank| rank.1).unwrap_or_default();
    let listed = if per_rank.len() <= MOST_LISTED { &per_rank[..] } else { &[] };
    let listed: String = listed.iter().zip(0..).map(|(time, rank)| format!("rank {rank}: {time} ns\n")).collect();
    output.result(
        &serde_json::json!({ "finish": finish, "per_rank": per_rank }),
        format_args!("{listed}finish: {finish} ns ({:.1?}), on rank {last}", Duration::from_nanos(finish)),
    )
}
