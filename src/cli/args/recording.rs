//! A folder that `GOALC_RECORD` filled, in the place of a schedule.

use std::path::PathBuf;

use goalc::interop::Recording;
use goalc::lang::Template;
use goalc::model::Machine;
use goalc::schedule::Schedule;
use goalc::{Error, ErrorKind, Result};

use super::schedule::ScheduleArgs;

#[derive(clap::Args)]
pub struct RecordingArgs {
    /// For a recording: the algorithm of one of its collectives, such as allreduce/ring or a .goal file
    #[arg(long = "algorithm", value_name = "SCHEDULE")]
    algorithms: Vec<PathBuf>,
}

impl RecordingArgs {
    /// The recorded program and its machine, if the arguments name a recording.
    pub fn read(&self, source: &ScheduleArgs) -> Result<Option<(Schedule, Machine)>> {
        let refuse = |cause: String| Err(Error::new(ErrorKind::Usage, cause));
        if !source.schedule.is_dir() {
            return if self.algorithms.is_empty() {
                Ok(None)
            } else {
                refuse("--algorithm is for recordings".to_owned())
            };
        }
        let (recording, machine) = (Recording::open(&source.schedule)?, source.given_machine()?.unwrap_or_default());
        if source.has_definitions() || source.ranks.is_some_and(|ranks| ranks != recording.num_ranks()) {
            return refuse(format!("this recording is of {} ranks, and has no parameters", recording.num_ranks()));
        }
        let algorithms = self.algorithms.iter().map(Template::open).collect::<Result<Vec<_>>>()?;
        Ok(Some((recording.schedule(&machine, &algorithms)?, machine)))
    }
}
