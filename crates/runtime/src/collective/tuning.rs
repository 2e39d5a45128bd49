//! Choices that were measured, as `goalc tune` writes them. Selection prefers them to its predictions.

use std::path::Path;

use goalc_base::{Error, Result, files, settings};
use goalc_schedule::ir::{Collective, Hosts};
use goalc_schedule::lang::library;
use serde::{Deserialize, Serialize};

use super::choice::{Choice, SMALLEST_SEGMENT};

const FORMAT_VERSION: i64 = 1;
/// A measurement applies to sizes up to this many times larger or smaller, which is the step between those measured.
const MAX_SIZE_RATIO: f64 = 4.0;
/// Smaller counts, and empty ones, are taken to have this many bytes, since they take the same time.
const SMALLEST_BYTES: u64 = 8;

/// The fastest way to run each collective at some sizes, for one or more shapes of job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tuning {
    version: i64,
    #[serde(default)]
    measured: Vec<Measured>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Measured {
    ranks: usize,
    hosts: usize,
    collective: Collective,
    /// MPI's count, times the size of an element.
    bytes: u64,
    #[serde(flatten)]
    choice: Choice,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { version: FORMAT_VERSION, measured: Vec::new() }
    }
}

impl Measured {
    fn is_for(&self, hosts: &Hosts, collective: Collective) -> bool {
        (self.ranks, self.hosts, self.collective) == (hosts.num_ranks(), hosts.num_hosts(), collective)
    }
}

impl Tuning {
    /// Reads a tuning file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        settings::read(path.as_ref(), "tuning", FORMAT_VERSION, |_, text| Self::parse(text))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let tuning: Self = toml::from_str(text).map_err(|cause| settings::describe(&cause, text))?;
        for Measured { collective, choice: Choice { algorithm, segment, .. }, .. } in &tuning.measured {
            if !algorithm.starts_with(&format!("{collective}/")) || library().all(|(name, _)| name != algorithm) {
                return Err(format!("the library has no schedule `{algorithm}` for {collective}"));
            } else if let Some(small @ ..SMALLEST_SEGMENT) = segment {
                return Err(format!("a segment has at least {SMALLEST_SEGMENT} bytes, not {small}"));
            }
        }
        Ok(tuning)
    }

    /// Writes a tuning file.
    #[doc(hidden)]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let text =
            toml::to_string(self).map_err(|cause| Error::failed(format!("cannot describe the tuning: {cause}")))?;
        files::write_atomically(path.as_ref(), |file| std::io::Write::write_all(file, text.as_bytes()))
    }

    /// Records the best choice for a count of that many bytes, in place of any earlier one.
    #[doc(hidden)]
    pub fn record(&mut self, hosts: &Hosts, collective: Collective, bytes: u64, choice: Choice) {
        self.measured.retain(|old| !(old.is_for(hosts, collective) && old.bytes == bytes));
        self.measured.push(Measured { ranks: hosts.num_ranks(), hosts: hosts.num_hosts(), collective, bytes, choice });
    }

    /// What is best on 128 ranks may be ten times too slow on 127, so measurements never apply to another job's shape.
    pub(super) fn nearest(&self, hosts: &Hosts, collective: Collective, bytes: u64) -> Option<&Choice> {
        let ratio = |measured: &Measured| {
            let [a, b] = [measured.bytes, bytes].map(|bytes| bytes.max(SMALLEST_BYTES) as f64);
            a.max(b) / a.min(b)
        };
        let applies = |measured: &&Measured| measured.is_for(hosts, collective) && ratio(measured) <= MAX_SIZE_RATIO;
        let nearest = self.measured.iter().filter(applies).min_by(|a, b| ratio(a).total_cmp(&ratio(b)))?;
        Some(&nearest.choice)
    }
}
