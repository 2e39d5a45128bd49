//! `goalc optimize`: applies the passes to a schedule, and writes the result as GOAL.

use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;

use goalc::passes::{Pass, optimize};
use goalc::{Result, files};

use crate::cli::args::kind::Kind;
use crate::cli::args::schedule::ScheduleArgs;
use crate::cli::args::symmetry::SymmetryArgs;
use crate::cli::process::output::{self, Output};

/// Rewrite a schedule to run faster, and prove the result equal to it
#[derive(clap::Args)]
#[command(after_help = "Example: goalc optimize bcast/chain --ranks 8 -D n=500000 -o fast.goal")]
pub struct Arguments {
    #[command(flatten)]
    schedule: ScheduleArgs,
    /// The passes to apply, in order
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "dead,copies,overlap,relay,pack,merge,leaders,pipeline,scratch,prune"
    )]
    passes: Vec<Pass>,
    /// Also replace a claimed reduction by a faster algorithm, which can change the last bits of its results
    #[arg(long)]
    reassociate: bool,
    /// Where to write the result; without it, only the report is printed
    #[arg(short, long, value_name = "OUT.goal")]
    output: Option<PathBuf>,
    #[command(flatten)]
    symmetry: SymmetryArgs,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    arguments.schedule.paths().writes(&arguments.output).ensure_separate()?;
    arguments
        .output
        .iter()
        .try_for_each(|path| Kind::Schedule.expect(path).and_then(|()| files::ensure_writable(path)))?;
    let (template, instance, machine) = arguments.schedule.resolve()?;
    let mut passes = arguments.passes;
    passes.extend(arguments.reassociate.then_some(Pass::Reassociate));
    // Only some passes work on a representative, so it is used only where the whole schedule is too large.
    let representative = arguments.symmetry.representative(&template, &instance, arguments.schedule.max_operations());
    let (optimized, report): (Box<dyn Display>, _) = match representative.filter(|found| found.suits(&machine)) {
        Some(representative) => {
            let (optimized, report) = representative.optimize(&machine, &passes)?;
            (Box::new(optimized), report)
        }
        None => {
            let (optimized, report) = optimize(&template.instantiate(&instance)?, &machine, &passes)?;
            (Box::new(optimized), report)
        }
    };
    output::warn(&report.checked.warnings);
    arguments.output.iter().try_for_each(|path| files::write_atomically(path, |file| write!(file, "{optimized}")))?;
    output.result(&report, &report)
}
