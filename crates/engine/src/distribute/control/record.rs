//! Writes whole schedules out as GOAL, and adds up their simulated times.

use std::io::Write;
use std::path::PathBuf;

use goalc_base::{Error, Result, files};
use goalc_runtime::collective::{Call, Collectives};
use goalc_schedule::ir::Schedule;
use goalc_schedule::lang::{Instance, Template};
use goalc_schedule::model::{Machine, simulate};

/// Every rank has one if any does, since all must then help to make schedules whole.
#[derive(Default)]
pub struct Record {
    /// Whether this is the rank that is shown the schedules.
    is_keeper: bool,
    pub folder: Option<PathBuf>,
    /// The time of the schedules so far, one after another, and of the work between them. None if it is not wanted.
    pub nanoseconds: Option<f64>,
    /// How many transfers and how many control collectives have been written.
    written: [usize; 2],
    /// A failure to write, which the next round is to report.
    pub failure: Option<Error>,
}

impl Record {
    pub fn new(is_keeper: bool) -> Self {
        Self { is_keeper, ..Self::default() }
    }

    /// Takes a transfer's schedule, and returns its simulated time if that is wanted.
    pub fn transfer(&mut self, name: &str, whole: &Schedule, machine: &Machine) -> Result<f64> {
        self.schedule(false, name, whole, machine)
    }

    fn schedule(&mut self, is_control: bool, name: &str, whole: &Schedule, machine: &Machine) -> Result<f64> {
        if let Some(folder) = &self.folder {
            let (prefix, number) =
                (if is_control { "control-" } else { "" }, &mut self.written[usize::from(is_control)]);
            *number += 1;
            let path = folder.join(format!("{prefix}{number:04}-{name}.goal"));
            let made = std::fs::create_dir_all(folder)
                .map_err(|cause| Error::failed(format!("cannot make {}: {cause}", folder.display())));
            let written = made.and_then(|()| files::write_atomically(&path, |out| write!(out, "{whole}")));
            self.failure = self.failure.take().or(written.err());
        }
        self.nanoseconds.map_or(Ok(0.0), |_| Ok(simulate(whole, machine)?.finish() as f64))
    }

    pub fn spend(&mut self, nanoseconds: f64) {
        self.nanoseconds.iter_mut().for_each(|total| *total += nanoseconds);
    }

    /// Without ranks to choose an algorithm, a call takes the library's circulant one.
    pub fn collective(&mut self, name: &str, call: &Call, on: Option<&Collectives>, machine: &Machine) -> Result<()> {
        if !self.is_keeper {
            return Ok(());
        }
        let whole = match on {
            Some(collectives) => collectives.whole_schedule(call)?,
            None => call.whole_schedule("circulant", machine.hosts.len())?,
        };
        self.schedule(true, name, &whole, machine).map(|nanoseconds| self.spend(nanoseconds))
    }

    /// A sparse exchange of a few bytes, which takes about as long as the barrier that ends it.
    pub fn exchange(&mut self, name: &str, machine: &Machine) -> Result<()> {
        if !self.is_keeper {
            return Ok(());
        }
        let barrier = Template::from_library("barrier/dissemination")?;
        let whole = barrier.instantiate(&Instance::new().ranks(machine.hosts.len()))?;
        self.schedule(true, name, &whole, machine).map(|nanoseconds| self.spend(nanoseconds))
    }
}
