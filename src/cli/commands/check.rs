//! `goalc check`: proves a schedule without running it.

use goalc::Result;
use goalc::check::{Report, check};
use goalc::schedule::Totals;

use crate::cli::args::schedule::ScheduleArgs;
use crate::cli::args::symmetry::{MANY_OPERATIONS, SymmetryArgs};
use crate::cli::process::output::{self, Output};

/// Prove that a schedule finishes, and computes what it claims
#[derive(clap::Args)]
#[command(after_help = "Example: goalc check allreduce/ring --ranks 7 -D n=1000")]
pub struct Arguments {
    #[command(flatten)]
    schedule: ScheduleArgs,
    #[command(flatten)]
    symmetry: SymmetryArgs,
}

#[derive(serde::Serialize)]
struct Fields<'a> {
    #[serde(flatten)]
    totals: Totals,
    #[serde(flatten)]
    report: &'a Report,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let (template, instance, _) = arguments.schedule.resolve()?;
    let most_whole = MANY_OPERATIONS.min(arguments.schedule.max_operations());
    let (report, totals) = match arguments.symmetry.representative(&template, &instance, most_whole) {
        Some(representative) => (representative.check()?, representative.totals()),
        None => {
            let schedule = template.instantiate(&instance)?;
            (check(&schedule)?, schedule.totals())
        }
    };
    output::warn(&report.warnings);
    output.result(&Fields { totals, report: &report }, format_args!("{totals}\n{report}"))
}
