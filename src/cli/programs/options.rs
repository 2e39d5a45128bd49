//! The options of `eval` and `contract` that say how a program is run.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;

use goalc::Result;
use goalc::collective::Tuning;
use goalc::lang::Template;
use goalc::model::Machine;
use goalc::runtime::Options;
use goalc::tensor::{Program, Ranks};

use crate::cli::args::planning::Planning;
use crate::cli::args::reading::Reading;
use crate::cli::args::values;
use crate::cli::process::{job, launcher};

/// Makes the program for inputs with these numbers of modes, on which an einsum's `...` depends.
pub type ProgramFor<'a> = &'a (dyn Fn(&[usize]) -> Result<Program> + Sync);

#[derive(clap::Args)]
pub struct RunArgs {
    /// Show the steps on standard error, with estimated and actual sizes
    #[arg(long)]
    pub explain: bool,
    /// Run the kept plan this many more times, and report their median time
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true, value_parser = runs())]
    pub repeat: usize,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub planning: Planning,
    /// Follow a saved plan: a program's, or a network's path and slicing
    #[arg(long, value_name = "PLAN.json")]
    pub plan: Option<PathBuf>,
    /// Save the plan
    #[arg(long, value_name = "PLAN.json")]
    pub save_plan: Option<PathBuf>,
    /// Choose the order of modes by timing, with this many runs of each
    #[arg(long, value_name = "RUNS", num_args = 0..=1, require_equals = true, default_missing_value = "3")]
    #[arg(value_parser = runs())]
    pub autotune: Option<usize>,
    /// Run only these slices of the plan, such as 0..8,12; the results of all slices add up to the whole
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = slice_range)]
    pub slices: Vec<Range<u64>>,
    #[command(flatten)]
    pub rank_args: RankArgs,
}

fn runs() -> clap::builder::RangedU64ValueParser<usize> {
    (0..=10_000_000).into()
}

fn slice_range(text: &str) -> Result<Range<u64>, &'static str> {
    let number = |text: &str| text.trim().parse::<u64>().map_err(|_| "expected numbers and ranges, such as 0..8,12");
    match text.split_once("..") {
        Some((start, end)) => Ok(number(start)?..number(end)?),
        None => number(text).map(|slice| slice..slice.saturating_add(1)),
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Ranks")]
pub struct RankArgs {
    /// Run on this many ranks, as threads [default: the processes of mpirun or srun, or one]
    #[arg(long, value_name = "N", value_parser = values::at_least_one)]
    pub ranks: Option<NonZeroUsize>,
    /// Run schedules as they are generated, without the optimiser
    #[arg(long)]
    no_optimize: bool,
    /// Write each schedule into this folder, as GOAL
    #[arg(long, value_name = "DIR")]
    emit_goal: Option<PathBuf>,
    /// Predict the time on this many ranks; --emit-goal then writes their schedules instead
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    pub plan_ranks: Option<u32>,
    /// Run your own schedule in the place of tensor/redistribute, tensor/multiply or tensor/sum
    #[arg(long = "schedule", value_name = "tensor/NAME=FILE", value_parser = replacement)]
    pub schedules: Vec<(String, PathBuf)>,
    /// Write a trace of the first run, for ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Choose the collectives of control traffic by the measurements of `goalc tune`
    #[arg(long, value_name = "FILE")]
    pub tuning: Option<PathBuf>,
    /// A machine file, as `goalc calibrate` writes it
    #[arg(long, value_name = "FILE")]
    pub machine: Option<PathBuf>,
    #[command(flatten)]
    timeout: job::TimeoutArgs,
}

fn replacement(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').ok_or("expected a name and a file, such as tensor/multiply=mine.goal")?;
    Ok((name.to_owned(), path.into()))
}

impl RankArgs {
    /// Whether the program runs on ranks, and not in this process alone.
    pub fn is_wanted(&self) -> bool {
        let is_watched = self.plan_ranks.is_none() && (self.emit_goal.is_some() || !self.schedules.is_empty())
            || self.trace.is_some();
        self.ranks.is_some_and(|ranks| ranks.get() > 1) || is_watched || launcher::rank().is_some()
    }

    pub fn options(&self) -> Result<Options> {
        let machine = self.machine.as_ref().map(Machine::open).transpose()?;
        let mut options = self.timeout.options();
        options.machine = machine;
        Ok(options)
    }

    /// Gives ranks the options that change what they run.
    pub fn configured(&self, ranks: Ranks) -> Result<Ranks> {
        let mut ranks = ranks.optimize(!self.no_optimize).reuse(false);
        for (name, path) in &self.schedules {
            let template = ranks.agree(Template::open(path))?;
            ranks.set_schedule(name, template)?;
        }
        if let Some(path) = &self.tuning {
            let tuning = ranks.agree(Tuning::open(path))?;
            ranks.set_tuning(tuning)?;
        }
        Ok(ranks)
    }

    pub fn emitting(&self, ranks: Ranks) -> Ranks {
        self.emit_goal.iter().fold(ranks, Ranks::emit_goal)
    }
}
