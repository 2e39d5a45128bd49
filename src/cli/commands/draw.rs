//! `goalc draw`: a schedule's predicted timeline or its dependency graph, as a picture.

use std::io::Write;
use std::path::PathBuf;

use goalc::model::{draw_graph, draw_network, draw_timelines};
use goalc::{Error, ErrorKind, Result, files};

use crate::cli::args::prediction::Prediction;
use crate::cli::args::schedule::ScheduleArgs;
use crate::cli::process::output::{self, Output};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The predicted timeline, with its critical path
    Svg,
    /// The dependency graph, for Graphviz
    #[value(alias = "gv")]
    Dot,
    /// The machine's topology with the load on each link, as SVG
    Network,
}

/// Draw a schedule's timeline or its load on the network as SVG, or its dependencies as DOT
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc draw bcast/chain --ranks 6 -D n=100000 --compare -o chain.svg
  goalc draw allreduce/ring --ranks 3 --format dot | dot -Tpdf > ring.pdf
  goalc draw allgather/ring --machine torus.toml -D n=100000 --format network -o load.svg")]
// Here -o names the file.
#[command(mut_arg("overhead", |overhead| overhead.short(None).long("overhead")))]
pub struct Arguments {
    #[command(flatten)]
    schedule: ScheduleArgs,
    /// The file to write, instead of standard output
    #[arg(short, long, value_name = "OUT.svg|OUT.dot")]
    output: Option<PathBuf>,
    /// What to draw [default: by the name of the file, or svg]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Optimise the schedule first
    #[arg(long)]
    optimize: bool,
    /// Draw the timeline before and after optimising
    #[arg(long, conflicts_with = "optimize")]
    compare: bool,
    #[command(flatten)]
    prediction: Prediction,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    arguments.schedule.paths().writes(&arguments.output).ensure_separate()?;
    let usage = |message| Error::new(ErrorKind::Usage, message);
    let format = match (arguments.format, arguments.output.as_ref().and_then(|path| path.extension())) {
        (None, Some(extension)) => clap::ValueEnum::from_str(&extension.to_string_lossy(), true)
            .map_err(|_| usage("the file's name must end in .svg or .dot, unless --format is given"))?,
        (format, _) => format.unwrap_or(Format::Svg),
    };
    let (written, machine) = arguments.schedule.instantiate()?;
    let predictor = arguments.prediction.predictor(machine.clone())?;
    let optimized =
        (arguments.optimize || arguments.compare).then(|| predictor.optimize(&written, &machine)).transpose()?;
    let name = arguments.schedule.schedule.display();
    let mut shown = Vec::from_iter((!arguments.optimize).then(|| (name.to_string(), written)));
    shown.extend(optimized.map(|optimized| (format!("{name}, optimised"), optimized)));
    let picture = match (format, &shown[..]) {
        (Format::Dot, [(_, schedule)]) => draw_graph(schedule)?,
        (Format::Dot, _) => return Err(usage("--compare draws timelines, which are SVG")),
        (Format::Svg | Format::Network, _) => {
            let timelines =
                shown.iter().map(|(_, schedule)| predictor.timeline(schedule)).collect::<Result<Vec<_>>>()?;
            let panels =
                shown.iter().zip(&timelines).map(|((title, schedule), timeline)| (&**title, schedule, timeline));
            match (format, &machine.topology) {
                (Format::Network, Some(topology)) => draw_network(topology, &Vec::from_iter(panels))?,
                (Format::Network, None) => return Err(usage("--format network needs a --machine with a topology")),
                _ => draw_timelines(&Vec::from_iter(panels))?,
            }
        }
    };
    match &arguments.output {
        Some(path) => {
            files::write_atomically(path, |file| file.write_all(picture.as_bytes()))?;
            output.result(
                &serde_json::json!({ "output": path.to_string_lossy() }),
                format_args!("wrote {}", path.display()),
            )
        }
        None if output.json => output.result(&serde_json::json!({ "picture": picture }), ""),
        None => output::print(picture),
    }
}
