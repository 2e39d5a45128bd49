//! Recordings of MPI programs, which the preload writes and which become schedules for the simulators.
//!
//! A recording has each rank's messages and collectives, and the time that it spent between its calls of MPI. `format`
//! has its files. `replay` turns them into one schedule without data, in which `collectives` expands each collective.

mod collectives;
#[doc(hidden)]
pub mod format;
mod replay;

use std::path::Path;

use goalc_base::Result;
use goalc_schedule::ir::Schedule;
use goalc_schedule::lang::Template;
use goalc_schedule::model::Machine;

use format::Trace;

/// What the ranks of one run of a program did.
#[derive(Debug)]
pub struct Recording {
    traces: Vec<Trace>,
}

impl Recording {
    /// Reads the folder that `GOALC_RECORD` named. One that lacks a rank, or was cut short, is refused as such.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        format::read_all(folder.as_ref()).map(|traces| Self { traces })
    }

    /// How many ranks the program had.
    pub fn num_ranks(&self) -> usize {
        self.traces.len()
    }

    /// The program as a schedule of `calc` and messages without data.
    ///
    /// Each collective runs by the one of `algorithms` that claims to implement it, or else by the library's algorithm
    /// that is fastest on the machine.
    pub fn schedule(&self, machine: &Machine, algorithms: &[Template]) -> Result<Schedule> {
        machine.ensure_ranks(self.num_ranks())?;
        replay::schedule(&self.traces, &mut collectives::Expander::new(machine, self.num_ranks(), algorithms))
    }
}
