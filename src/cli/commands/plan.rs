//! `goalc plan`: plans a tensor network from its structure, or a program for its inputs.

use std::path::PathBuf;
use std::time::Duration;

use goalc::model::Machine;
use goalc::tensor::{Forecast, Inputs, Network, NetworkSearch, Objective};
use goalc::{Error, ErrorKind, Result, files};
use serde_json::json;

use crate::cli::args::kind::ends_in;
use crate::cli::args::paths::{Paths, of_bindings};
use crate::cli::args::planning::{Planning, count};
use crate::cli::args::reading::Reading;
use crate::cli::args::values::not_negative;
use crate::cli::process::output::Output;
use crate::cli::programs::evaluate::read_all;
use crate::cli::programs::operands::Operands;

/// Find the order of a network's or a program's contractions, without running them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc plan circuit.json --time 10 --max-elements 2^30 -o plan.json
  goalc plan mp2.ein --inputs water/ --memory 1GiB")]
pub struct Arguments {
    /// A network (.json) or a program (.ein or .mlir)
    #[arg(value_name = "NETWORK|PROGRAM")]
    source: PathBuf,
    #[command(flatten)]
    operands: Operands,
    /// A result of the program to plan for [default: those that no later statement uses]
    #[arg(long = "output", value_name = "NAME")]
    outputs: Vec<String>,
    /// Search a network for this long [default: a fixed amount of work, which makes the plan repeatable]
    #[arg(long, value_name = "SECONDS", value_parser = not_negative)]
    time: Option<f64>,
    /// Make at least this many slices of a network
    #[arg(long, value_name = "N", value_parser = count)]
    min_slices: Option<u64>,
    /// List every step of a network, with its modes
    #[arg(long)]
    explain: bool,
    /// Save the plan, for `--plan`
    #[arg(short = 'o', value_name = "PLAN.json")]
    saved: Option<PathBuf>,
    /// A machine file, as `goalc calibrate` writes it, with the costs to plan a program by
    #[arg(long, value_name = "FILE")]
    machine: Option<PathBuf>,
    /// Also predict a program's time on this many ranks of that machine
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    plan_ranks: Option<u32>,
    /// A dense input of f64 that has no file, such as t2=100,100,800,800
    #[arg(long = "shape", value_name = "NAME=EXTENTS", value_parser = shape)]
    shapes: Vec<(String, Vec<u64>)>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    planning: Planning,
}

fn shape(text: &str) -> Result<(String, Vec<u64>), &'static str> {
    let (name, extents) = text.split_once('=').unwrap_or_default();
    let extents: Option<_> = extents.split_terminator([',', 'x']).map(|extent| extent.trim().parse().ok()).collect();
    Some(name.to_owned())
        .filter(|name| !name.is_empty())
        .zip(extents)
        .ok_or("expected a name and its extents, such as A=100,800")
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    Paths::default().reads([&arguments.source]).reads(&arguments.machine).writes(&arguments.saved).ensure_separate()?;
    arguments.planning.start_threads()?;
    arguments.saved.iter().try_for_each(|path| files::ensure_writable(path))?;
    let is_network = ends_in(&arguments.source, "json");
    if is_network { network(arguments, output) } else { program(arguments, output) }
}

fn network(
    Arguments { source, operands, outputs, time, min_slices, explain, saved, planning, plan_ranks, shapes, .. }: Arguments,
    output: Output,
) -> Result<()> {
    if !operands.is_empty() || !outputs.is_empty() || planning.memory.is_some() {
        let advice =
            "a network has no values, so it takes no inputs, --output or --memory: bound it with --max-elements";
        return Err(Error::new(ErrorKind::Usage, advice));
    }
    if plan_ranks.is_some() || !shapes.is_empty() {
        return Err(Error::new(ErrorKind::Usage, "--plan-ranks and --shape are for programs"));
    }
    let mut search = NetworkSearch::new().seed(planning.seed).min_slices(min_slices.unwrap_or(1));
    search = search.objective(planning.objective().unwrap_or(Objective::Operations));
    if let Some(elements) = planning.max_elements {
        search = search.max_elements(elements);
    }
    if let Some(seconds) = time {
        search = search.time(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    let plan = search.plan(&Network::read(&source)?)?;
    saved.iter().try_for_each(|path| plan.write(path))?;
    output.result(&plan, if explain { format!("{plan:#}") } else { plan.to_string() })
}

fn program(arguments: Arguments, output: Output) -> Result<()> {
    if arguments.min_slices.is_some() {
        return Err(Error::new(ErrorKind::Usage, "--min-slices is for networks: slice a program with --max-elements"));
    }
    let program = arguments.operands.program(&arguments.source, &arguments.outputs)?;
    let files = arguments.operands.files_except(&program, &|name| arguments.shapes.iter().any(|own| own.0 == name))?;
    Paths::default().reads(of_bindings(&files)).writes(&arguments.saved).ensure_separate()?;
    let entries = read_all(files, &arguments.reading, Some(&program))?;
    let inputs = Inputs::assemble_beside(&program, entries, &arguments.shapes)?;
    let start = std::time::Instant::now();
    let machine = arguments.machine.as_ref().map(Machine::open).transpose()?.unwrap_or_default();
    let engine = arguments.planning.engine().machine(&machine);
    let forecast =
        arguments.plan_ranks.map(|ranks| engine.forecast(&program, &inputs, ranks as usize, &machine)).transpose()?;
    let plan =
        forecast.as_ref().map_or_else(|| engine.plan(&program, &inputs), |forecast| Ok(forecast.plan.clone()))?;
    let planning_seconds = start.elapsed().as_secs_f64();
    arguments.saved.iter().try_for_each(|path| plan.write(path))?;
    let mut fields = json!({
        "multiply_adds": plan.multiply_adds(),
        "log10_multiply_adds": plan.multiply_adds().max(1.0).log10(),
        "estimated_seconds": plan.seconds(),
        "peak_bytes": plan.peak_bytes(),
        "slices": plan.slices(),
        "planning_seconds": planning_seconds,
        "steps": plan.to_string().lines().collect::<Vec<_>>(),
    });
    let Some(Forecast { seconds, explanation, .. }) = forecast else { return output.result(&fields, &plan) };
    fields["forecast_seconds"] = seconds.into();
    output.result(&fields, format!("{}\nforecast for those ranks: {seconds:.6} s", explanation.trim_end()))
}
