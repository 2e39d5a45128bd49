//! `goalc convert`

mod machine;
mod mlir;

use std::io::Write;
use std::path::PathBuf;

use goalc::lang::{Instance, Template};
use goalc::schedule::Schedule;
use goalc::{Error, ErrorKind, Result, check, files, interop};

use crate::cli::args::kind::{Kind, ends_in};
use crate::cli::args::recording::RecordingArgs;
use crate::cli::args::schedule::ScheduleArgs;
use crate::cli::process::output::{self, Output};
use machine::Wiring;
use mlir::Dialect;

/// Write a tensor, a program or a schedule in another format, or make a machine file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc convert graph.mtx.gz -o graph.npz
  goalc convert counts.tns --dtype i64 -o counts.gtn
  goalc convert msccl.xml -o imported.goal
  goalc convert allreduce/ring --ranks 8 --classic -o ring.goal
  goalc convert allreduce/ring --ranks 8 -o ring.mlir --irdl goal.irdl.mlir
  goalc convert from_jax.mlir -o model.ein
  goalc convert model.ein --inputs data/ -o model.mlir
  goalc convert topology.conf --hosts 'n[1-8]' --rate host=25 --rate uplink=50 -o job.toml
  goalc convert torus:4x4x4 --rate 50 -o cube.toml")]
#[command(mut_arg("schedule", |source| source.index(1).value_name("IN").help("The file to read, a library schedule, or a network such as torus:4x4")))]
pub struct Arguments {
    #[command(flatten)]
    source: ScheduleArgs,
    /// The file to write. Its name gives the format: .mtx, .ttx, .tns, .npy or .gtn, with or without .gz; .npz; .goal; .ein; .mlir; .toml
    #[arg(short = 'o', long = "output", value_name = "OUT")]
    target: PathBuf,
    /// Write a schedule without its data, as LogGOPSim reads it
    #[arg(long)]
    classic: bool,
    #[command(flatten)]
    recording: RecordingArgs,
    #[cfg(feature = "tensor")]
    #[command(flatten)]
    reading: crate::cli::args::reading::Reading,
    #[cfg(feature = "tensor")]
    #[command(flatten)]
    programs: mlir::Programs,
    #[command(flatten)]
    dialect: Dialect,
    #[command(flatten)]
    wiring: Wiring,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    arguments.source.paths().writes([&arguments.target]).writes(&arguments.dialect.irdl).ensure_separate()?;
    let source = &arguments.source.schedule;
    if let Some((schedule, _)) = arguments.recording.read(&arguments.source)? {
        Kind::Schedule.expect(&arguments.target)?;
        return write_schedule(&arguments, schedule, output);
    }
    if ends_in(&arguments.target, "toml") {
        return arguments.wiring.convert(source, &arguments.target, output);
    }
    #[cfg(feature = "tensor")]
    if arguments.programs.applies(source, &arguments.target) {
        return arguments.programs.convert(source, &arguments.target, &arguments.reading, output);
    }
    if ends_in(source, "xml") {
        import(&arguments, output)
    } else if arguments.classic || ends_in(&arguments.target, "goal") || ends_in(&arguments.target, "mlir") {
        write_schedule(&arguments, Dialect::read(&arguments.source)?, output)
    } else {
        convert_tensor(&arguments, output)
    }
}

fn import(arguments: &Arguments, output: Output) -> Result<()> {
    let (source, target) = (&arguments.source.schedule, &arguments.target);
    if !arguments.classic && !ends_in(target, "goal") {
        return Err(Error::new(ErrorKind::Usage, "an MSCCL schedule can only become a .goal file"));
    }
    let name = source.display().to_string();
    let goal = interop::import_msccl(&name, &files::read_text(source)?)?;
    let template = Template::parse(&format!("{name} as GOAL"), goal.clone())?;
    let (schedule, default) =
        (template.instantiate(&arguments.source.instance())?, template.instantiate(&Instance::new())?);
    let report = check::check(&schedule)?;
    output::warn(&report.warnings);
    // Parameters stay open unless they were given.
    if arguments.classic || schedule != default {
        return write_schedule(arguments, schedule, output);
    }
    files::write_atomically(target, |file| file.write_all(goal.as_bytes()))?;
    output.result(&schedule.totals(), format_args!("{}: {report}", target.display()))
}

fn write_schedule(arguments: &Arguments, mut schedule: Schedule, output: Output) -> Result<()> {
    if arguments.classic {
        schedule = interop::to_classic(&schedule, arguments.source.given_machine()?.as_ref())?;
    }
    arguments.dialect.write(&schedule, &arguments.target)?;
    let (totals, target) = (schedule.totals(), arguments.target.display());
    output.result(&totals, format_args!("{target}: {} operations on {} ranks", totals.operations, totals.ranks))
}

#[cfg(feature = "tensor")]
fn convert_tensor(arguments: &Arguments, output: Output) -> Result<()> {
    goalc::tensor::show_progress(true);
    let format = goalc::tensor::FileFormat::of(&arguments.target)?;
    let entries = arguments.reading.read(&arguments.source.schedule)?;
    format.ensure_holds(entries.shape())?;
    let tensor = entries.assemble()?;
    tensor.write(&arguments.target)?;
    let summary = tensor.summary();
    output.result(&summary, format_args!("{}: {summary}", arguments.target.display()))
}

#[cfg(not(feature = "tensor"))]
fn convert_tensor(_: &Arguments, _: Output) -> Result<()> {
    Err(Error::new(ErrorKind::Usage, "this goalc was built without tensors, so it writes only .goal files"))
}
