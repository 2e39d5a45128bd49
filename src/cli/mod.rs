//! The `goalc` command. Each subcommand is one file, and a few calls into the library.
//!
//! It lies in the library so that the executable and the Python package share one build of it. It is no part of the API.

mod args;
mod commands;
mod process;
#[cfg(feature = "tensor")]
mod programs;
mod timing;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use goalc::Result;

use commands::{bench, calibrate, check, completions, convert, draw, fmt, optimize, run, simulate, tune};
#[cfg(feature = "tensor")]
use commands::{contract, eval, info, plan};
#[cfg(feature = "mpi")]
use process::command_line;
use process::output::{self, Output};
use process::{exit, job};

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
        Command::Completions(arguments) => completions::run(arguments, output),
    }
}

/// The definition of the command line.
pub fn command() -> clap::Command {
    Arguments::command()
}

fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Arguments, clap::Error> {
    let mut command = command();
    let matches = command.try_get_matches_from_mut(words)?;
    #[cfg(feature = "mpi")]
    command_line::note(&command, &matches);
    Arguments::from_arg_matches(&matches)
}

/// Runs a command line, and returns its exit status. It takes over the process: its logger, threads and signals.
pub fn run(words: impl IntoIterator<Item = OsString>) -> u8 {
    let is_follower = job::launched_rank().is_some_and(|rank| rank > 0);
    let Arguments { command, json } = match parse(words) {
        Ok(arguments) => arguments,
        Err(help) if is_follower && !help.use_stderr() => return 0,
        Err(mistake) => {
            exit::let_rank_zero_speak();
            _ = mistake.print();
            return mistake.exit_code() as u8;
        }
    };
    output::start_logging();
    #[cfg(unix)]
    if let Err(cause) = exit::watch_signals() {
        tracing::warn!("cannot watch for signals: {cause}");
    }
    // These need no other process, so in an MPI job rank 0 does them for all.
    let is_solitary =
        matches!(command, Command::Check(_) | Command::Optimize(_) | Command::Simulate(_) | Command::Draw(_));
    let work =
        || if is_solitary && is_follower { job::leave_to_rank_zero() } else { dispatch(command, Output { json }) };
    exit::catch_panic(work).map_or_else(|error| exit::report(&error), |()| 0)
}
