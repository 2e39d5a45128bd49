//! The `goalc` command. Each subcommand is one file, and a few calls into the library's public API.
//!
//! It lies in the library so that the executable and the Python package share one build of it. It is no part of the API.

mod arrays;
mod bench;
mod calibrate;
mod check;
mod contest;
#[cfg(feature = "tensor")]
mod contract;
mod convert;
mod draw;
#[cfg(feature = "tensor")]
mod eval;
mod fmt;
#[cfg(feature = "tensor")]
mod info;
mod job;
mod mlir;
mod native;
#[cfg(feature = "tensor")]
mod operands;
mod optimize;
mod output;
#[cfg(feature = "tensor")]
mod plan;
#[cfg(feature = "tensor")]
mod planning;
mod prediction;
#[cfg(feature = "tensor")]
mod ranks;
#[cfg(feature = "tensor")]
mod reading;
mod run;
#[cfg(feature = "tensor")]
mod running;
mod schedule_args;
mod simulate;
mod timings;
mod tune;

use std::ffi::OsString;

use clap::{Parser, Subcommand};
use goalc::Result;

use output::Output;

/// Prove, optimise and run group communication schedules and sparse tensor programs.
#[derive(Parser)]
#[command(name = "goalc", version)]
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
    }
}

/// Runs a command line, once in a process, and returns its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Arguments { command, json } = Arguments::parse_from(arguments);
    output::start_logging();
    // These need no other process, so in an MPI job rank 0 does them for all.
    let is_solitary =
        matches!(command, Command::Check(_) | Command::Optimize(_) | Command::Simulate(_) | Command::Draw(_));
    if is_solitary && job::launched_rank().is_some_and(|rank| rank > 0) {
        return 0;
    }
    match dispatch(command, Output { json }) {
        Ok(()) => 0,
        Err(error) => {
            output::message(format_args!("error: {error}"));
            error.kind().exit_status()
        }
    }
}
