//! `goalc simulate`: predicts when each rank of a schedule finishes.

use std::path::PathBuf;
use std::time::Duration;

use goalc::model::topology::Load;
use goalc::model::{Change, Machine, simulate};
use goalc::passes::Pass;
use goalc::schedule::Schedule;
use goalc::symmetry::Representative;
use goalc::{Error, ErrorKind, Result};
use serde::Serialize;

use crate::cli::args::changes::Changes;
use crate::cli::args::prediction::{Prediction, Predictor};
use crate::cli::args::recording::RecordingArgs;
use crate::cli::args::schedule::ScheduleArgs;
use crate::cli::args::symmetry::{MANY_OPERATIONS, SymmetryArgs};
use crate::cli::process::output::{self, Output};

/// More ranks than this are listed only with --json.
const MOST_LISTED: usize = 16;
/// The same for the busiest links.
const MOST_LINKS: usize = 4;

/// Predict how long a schedule, or a recorded program, takes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc simulate allreduce/ring --ranks 64 -D n=1000000 --machine cluster.toml --optimize
  goalc simulate classic.goal --model loggopsim -L 1000 -G 2
  goalc simulate allgather/ring --machine torus.toml -D n=100000 --sensitivity")]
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
    symmetry: SymmetryArgs,
    #[command(flatten)]
    recording: RecordingArgs,
    #[command(flatten)]
    prediction: Prediction,
    #[command(flatten)]
    changes: Changes,
}

/// The finishing time with one change to the machine.
#[derive(Serialize)]
struct Effect {
    change: String,
    finish: u64,
    /// Over the time on the unchanged machine.
    ratio: f64,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    arguments.schedule.paths().writes(&arguments.trace).ensure_separate()?;
    if let Some((schedule, machine)) = arguments.recording.read(&arguments.schedule)? {
        return run_whole(&arguments, schedule, &machine, output);
    }
    let (template, instance, machine) = arguments.schedule.resolve()?;
    // As in `goalc optimize`, the passes get the whole schedule if it fits.
    let most_whole =
        arguments.schedule.max_operations().min(if arguments.optimize { u64::MAX } else { MANY_OPERATIONS });
    if let Predictor::Machine(machine) = arguments.prediction.predictor(machine.clone())?
        && arguments.trace.is_none()
        && !arguments.changes.are_asked_for()
        && let Some(representative) = arguments.symmetry.representative(&template, &instance, most_whole)
        && representative.suits(&machine)
    {
        return run_by_symmetry(representative, &machine, arguments.optimize, output);
    }
    run_whole(&arguments, template.instantiate(&instance)?, &machine, output)
}

fn run_whole(arguments: &Arguments, mut schedule: Schedule, machine: &Machine, output: Output) -> Result<()> {
    let mut predictor = arguments.prediction.predictor(machine.clone())?;
    if arguments.optimize {
        schedule = predictor.optimize(&schedule, machine)?;
    }
    let (mut unchanged, mut loads) = (None, Vec::new());
    if let Predictor::Machine(machine) = &mut predictor {
        unchanged = arguments.changes.are_asked_for().then(|| machine.clone());
        for change in arguments.changes.given() {
            **machine = change.apply(machine, schedule.num_ranks())?;
        }
        loads = machine.topology.as_ref().map_or(Ok(Vec::new()), |topology| topology.loads(&schedule))?;
    } else if arguments.changes.are_asked_for() {
        return Err(Error::new(ErrorKind::Usage, "only the default model can be changed; LogGOPSim's has -L and -G"));
    }
    let per_rank = match &arguments.trace {
        Some(path) => {
            let timeline = predictor.timeline(&schedule)?;
            timeline.save_trace(&schedule, path)?;
            timeline.per_rank().to_vec()
        }
        None => predictor.per_rank(&schedule)?,
    };
    let (last, finish) = last_to_finish(&per_rank);
    let (mut fields, mut lines) = describe_times(&per_rank);
    if !loads.is_empty() {
        fields["links"] = serde_json::json!(loads);
        lines.extend(describe_loads(&loads, finish));
    }
    if let Some(machine) = unchanged {
        let (baseline, effects) = compare(&schedule, &machine, &arguments.changes.compared(&loads, last))?;
        lines.push(format!("unchanged: {}", show(baseline)));
        lines.extend(effects.iter().map(|Effect { change, finish, ratio }| {
            format!("  {change}: {}, {:+.1}%", show(*finish), 100.0 * (ratio - 1.0))
        }));
        fields["unchanged"] = baseline.into();
        fields["sensitivity"] = serde_json::json!(effects);
    }
    output.result(&fields, lines.join("\n"))
}

fn run_by_symmetry(
    mut representative: Representative,
    machine: &Machine,
    optimizes: bool,
    output: Output,
) -> Result<()> {
    if optimizes {
        let report;
        (representative, report) = representative.optimize(machine, Pass::ALL)?;
        output::warn(&report.checked.warnings);
    }
    let (mut fields, mut lines) = describe_times(&representative.simulate(machine)?);
    fields["symmetry"] = serde_json::json!(representative.symmetry());
    lines.push(representative.symmetry().to_string());
    output.result(&fields, lines.join("\n"))
}

/// The lowest of the ranks that finish last, and its time.
fn last_to_finish(per_rank: &[u64]) -> (usize, u64) {
    per_rank.iter().copied().enumerate().rev().max_by_key(|rank| rank.1).unwrap_or_default()
}

/// The finishing times as JSON fields, and as lines of text.
fn describe_times(per_rank: &[u64]) -> (serde_json::Value, Vec<String>) {
    let (last, finish) = last_to_finish(per_rank);
    let listed = if per_rank.len() <= MOST_LISTED { per_rank } else { &[] };
    let mut lines: Vec<_> = listed.iter().zip(0..).map(|(time, rank)| format!("rank {rank}: {time} ns")).collect();
    lines.push(format!("finish: {}, on rank {last}", show(finish)));
    (serde_json::json!({ "finish": finish, "per_rank": per_rank }), lines)
}

fn show(nanoseconds: u64) -> String {
    format!("{nanoseconds} ns ({:.1?})", Duration::from_nanos(nanoseconds))
}

fn describe_loads(loads: &[Load], finish: u64) -> Vec<String> {
    let used = loads.iter().filter(|load| load.bytes > 0.0).count();
    let mut lines = vec![format!("busiest links ({used} of {} directions carry data):", loads.len())];
    lines.extend(loads[..used.min(MOST_LINKS)].iter().map(|Load { link, bytes, busy, .. }| {
        format!("  {link}: {bytes:.0} bytes, busy {:.1}%", (100.0 * busy / finish as f64).min(100.0))
    }));
    lines
}

/// The finishing time on the machine as it is, and with each change alone.
fn compare(schedule: &Schedule, machine: &Machine, changes: &[Change]) -> Result<(u64, Vec<Effect>)> {
    let baseline = simulate(schedule, machine)?.finish();
    let effect = |change: &Change| {
        let finish = simulate(schedule, &change.apply(machine, schedule.num_ranks())?)?.finish();
        Ok(Effect { change: change.to_string(), finish, ratio: finish.max(1) as f64 / baseline.max(1) as f64 })
    };
    Ok((baseline, changes.iter().map(effect).collect::<Result<_>>()?))
}
