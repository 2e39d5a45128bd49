//! `goalc check`: expands a schedule for all its ranks and proves it, without running it.

use goalc::Result;
use goalc::check::{Report, check};
use goalc::schedule::Totals;

use crate::cli::args::schedule::ScheduleArgs;
use crate::cli::process::output::{self, Output};

/// Prove that a schedule finishes, and computes what it claims
#[derive(clap::Args)]
#[command(after_help = "Example: goalc check allreduce/ring --ranks 7 -D n=1000")]
pub struct Arguments {
    #[command(flatten)]
    schedule: ScheduleArgs,
}

#[derive(serde::Serialize)]
struct Fields<'a> {
    #[serde(flatten)]
    totals: Totals,
    #[serde(flatten)]
    report: &'a Report,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let (schedule, _) = arguments.schedule.instantiate()?;
    let (report, totals) = (check(&schedule)?, schedule.totals());
    output::warn(&report.warnings);
    output.result(&Fields { totals, report: &report }, format_args!("{totals}\n{report}"))
}
