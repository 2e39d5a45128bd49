//! `goalc synthesize`

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use goalc::lang::Parameter;
use goalc::model::Machine;
use goalc::schedule::Collective;
use goalc::synthesis::{Request, Synthesis, synthesize};
use goalc::{Result, files};

use crate::cli::args::kind::Kind;
use crate::cli::args::paths::Paths;
use crate::cli::args::schedule::definition;
use crate::cli::process::output::{self, Output};

/// More links of a cut than this are listed only with --json.
const MOST_LISTED: usize = 8;

/// Make and prove a schedule for a network's wiring, and say how close it is to the bound
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc synthesize allgather --machine torus.toml -D n=1000000 -o allgather.goal
  goalc synthesize reduce --machine torus.toml -D n=4096 -D T=f32 -D op=max -D root=2")]
pub struct Arguments {
    /// allgather, reduce_scatter, allreduce, bcast, reduce or alltoall
    collective: Collective,
    /// A machine file with a topology, as `goalc convert` writes it
    #[arg(long, value_name = "FILE")]
    machine: PathBuf,
    /// Set one of the library's parameters: n, T, op or root
    #[arg(short = 'D', value_name = "NAME=VALUE", value_parser = definition)]
    definitions: Vec<(String, Parameter)>,
    /// Where to write the schedule; without it, only the report is printed
    #[arg(short, long, value_name = "OUT.goal")]
    output: Option<PathBuf>,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    Paths::default().reads([&arguments.machine]).writes(&arguments.output).ensure_separate()?;
    if let Some(path) = &arguments.output {
        Kind::Schedule.expect(path)?;
        files::ensure_writable(path)?;
    }
    let mut request = Request::new(arguments.collective);
    for (name, value) in arguments.definitions {
        request = request.define(&name, value)?;
    }
    let synthesis = synthesize(&request, &Machine::open(&arguments.machine)?)?;
    let Synthesis { schedule, checked, method, finish, bound, .. } = &synthesis;
    output::warn(&checked.warnings);
    if let Some(path) = &arguments.output {
        files::write_atomically(path, |file| write!(file, "// Synthesised for one topology: {method}.\n{schedule}"))?;
    }
    let fields = serde_json::json!({
        "finish": finish,
        "bound": bound.time.round() as u64,
        "bound_kind": bound.kind,
        "cut": bound.cut,
        "cut_bytes": bound.bytes,
        "method": method,
        "totals": schedule.totals(),
        "checked": checked,
    });
    output.result(&fields, describe(&synthesis))
}

fn describe(Synthesis { schedule, checked, method, finish, bound, .. }: &Synthesis) -> String {
    let time = |nanoseconds: u64| format!("{nanoseconds} ns ({:.1?})", Duration::from_nanos(nanoseconds));
    let mut lines = vec![format!("{method}: {}", schedule.totals()), checked.to_string()];
    if bound.time > 0.0 {
        lines.push(format!("finish: {}, {:.3} times the bound", time(*finish), *finish as f64 / bound.time));
        lines.push(format!("bound: {}, from {}", time(bound.time.round() as u64), bound.kind));
        lines.push(format!("{} bytes must cross these links:", bound.bytes));
        lines.extend(bound.cut.iter().take(MOST_LISTED).map(|link| format!("  {link}")));
        lines.extend((bound.cut.len() > MOST_LISTED).then(|| format!("  and {} more", bound.cut.len() - MOST_LISTED)));
    } else {
        lines.push(format!("finish: {}", time(*finish)));
    }
    lines.join("\n")
}
