//! The `goalc` command. `run` parses the command line and calls one of the `commands`, each of which is a few calls
//! into the library. They share groups of options (`args`), the handling of ranks, output and exit (`process`), the
//! running of tensor programs (`programs`) and the timing of collectives (`timing`).
//!
//! The command is part of the library so that the executable and the Python package share one build of it. It is not
//! part of the API.

mod args;
mod commands;
mod process;
#[cfg(feature = "tensor")]
mod programs;
mod timing;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use goalc::Result;

use commands::{bench, calibrate, check, completions, convert, draw, fmt, optimize, run, simulate, synthesize, tune};
#[cfg(feature = "tensor")]
use commands::{contract, eval, info, plan};
#[cfg(feature = "mpi")]
use process::command_line;
use process::exit;
use process::launcher::{self, Work};
use process::output::{self, Output};

/// Prove, optimise and run group communication schedules and sparse tensor programs.
#[derive(Parser)]
#[command(name = "goalc", version)]
#[command(after_help = "Examples:
  goalc run allreduce/ring --ranks 4
  goalc contract 'ij,jk->ik' A.mtx B.mtx -o C.mtx
  goalc help run

The exit status is 1 if a schedule or program is rejected or its run fails, and 2 for wrong usage or an unreadable file.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Arguments),
    Optimize(optimize::Arguments),
    Run(run::Arguments),
    Simulate(simulate::Arguments),
    Synthesize(synthesize::Arguments),
    Draw(draw::Arguments),
    Calibrate(calibrate::Arguments),
    Fmt(fmt::Arguments),
    Tune(tune::Arguments),
    Bench(bench::Arguments),
    #[cfg(feature = "tensor")]
    Info(info::Arguments),
    Convert(convert::Arguments),
    #[cfg(feature = "tensor")]
    Contract(contract::Arguments),
    #[cfg(feature = "tensor")]
    Eval(eval::Arguments),
    #[cfg(feature = "tensor")]
    Plan(plan::Arguments),
    Completions(completions::Arguments),
}

fn dispatch(command: Command, output: Output) -> Result<()> {
    match command {
        Command::Check(arguments) => check::run(arguments, output),
        Command::Optimize(arguments) => optimize::run(arguments, output),
        Command::Run(arguments) => run::run(arguments, output),
        Command::Simulate(arguments) => simulate::run(arguments, output),
        Command::Synthesize(arguments) => synthesize::run(arguments, output),
        Command::Draw(arguments) => draw::run(arguments, output),
        Command::Calibrate(arguments) => calibrate::run(arguments, output),
        Command::Fmt(arguments) => fmt::run(arguments, output),
        Command::Tune(arguments) => tune::run(arguments, output),
        Command::Bench(arguments) => bench::run(arguments, output),
        #[cfg(feature = "tensor")]
        Command::Info(arguments) => info::run(arguments, output),
        Command::Convert(arguments) => convert::run(arguments, output),
        #[cfg(feature = "tensor")]
        Command::Contract(arguments) => contract::run(arguments, output),
        #[cfg(feature = "tensor")]
        Command::Eval(arguments) => eval::run(arguments, output),
        #[cfg(feature = "tensor")]
        Command::Plan(arguments) => plan::run(arguments, output),
        Command::Completions(arguments) => completions::run(arguments, self::command(), output),
    }
}

/// The definition of the command line.
pub fn command() -> clap::Command {
    Arguments::command()
}

impl Command {
    fn runs_on_ranks(&self) -> bool {
        match self {
            Self::Run(_) | Self::Calibrate(_) | Self::Tune(_) | Self::Bench(_) => true,
            #[cfg(feature = "tensor")]
            Self::Contract(_) | Self::Eval(_) => true,
            _ => false,
        }
    }
}

fn parse(words: &[OsString]) -> Result<(Arguments, Work), clap::Error> {
    let mut command = command();
    let matches = command.try_get_matches_from_mut(words)?;
    #[cfg(feature = "mpi")]
    command_line::record(&command, &matches);
    let arguments = Arguments::from_arg_matches(&matches)?;
    let work =
        if arguments.command.runs_on_ranks() { Work::Parallel { ranks: ranks_option(&matches) } } else { Work::Serial };
    Ok((arguments, work))
}

/// The value of `--ranks`, which each subcommand parses to a type of its own.
fn ranks_option(matches: &clap::ArgMatches) -> Option<usize> {
    let (_, matches) = matches.subcommand()?;
    matches.get_raw("ranks")?.next()?.to_str()?.parse().ok()
}

/// Runs a command line, and returns its exit status. It takes over the process: its logger, threads and signals.
pub fn run(words: impl IntoIterator<Item = OsString>) -> u8 {
    let words = Vec::from_iter(words);
    let after_name = Vec::from_iter(words.iter().skip(1).map(|word| word.to_string_lossy().into_owned()));
    let (Arguments { command, json }, work) = match parse(&words) {
        Ok(parsed) => parsed,
        Err(message) => return print_help_or_usage_error(&message, &after_name),
    };
    launcher::decide(work, &after_name);
    output::start_logging();
    #[cfg(unix)]
    if let Err(cause) = exit::watch_signals() {
        tracing::warn!("cannot watch for signals: {cause}");
    }
    let result = exit::catch_panic(|| {
        launcher::refuse_mixed_commands(work)?;
        dispatch(command, Output { json })
    });
    result.map_or_else(|error| exit::report(&error), |()| 0)
}

/// Prints help or a usage error, once for a whole job, and returns the exit status.
fn print_help_or_usage_error(message: &clap::Error, arguments: &[String]) -> u8 {
    if message.use_stderr() {
        launcher::decide(Work::Parallel { ranks: None }, arguments);
        exit::wait_for_rank_zero_to_report();
    } else {
        launcher::decide(Work::Serial, arguments);
    }
    if !launcher::repeats_rank_zero() {
        _ = message.print();
    }
    message.exit_code() as u8
}
