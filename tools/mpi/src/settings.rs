//! Reads the `GOALC_` environment variables, once, while MPI starts.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::LazyLock;

use goalc::collective::Tuning;
use goalc::lang::Template;
use goalc::model::Machine;
use goalc::runtime::Options;
use goalc::schedule::Collective;
use goalc::{Error, ErrorKind, Result};

use crate::log;

/// Where the algorithm of a collective comes from.
pub enum Source {
    Library,
    Mpi,
    UserSchedule {
        template: Template,
        /// The variable and its value, for messages.
        setting: String,
    },
}

pub struct Settings {
    pub is_on: bool,
    pub has_progress_thread: bool,
    /// The folder to record in.
    pub recording: Option<PathBuf>,
    pub options: Options,
    pub tuning: Option<Tuning>,
    /// In the order of [`Collective::ALL`].
    pub sources: Vec<Source>,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings::read().unwrap_or_else(|error| log::fail(error)));

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn switch(name: &str, default: bool) -> Result<bool> {
    match variable(name).map(|value| value.to_string_lossy().to_lowercase()).as_deref() {
        None => Ok(default),
        Some("on" | "1") => Ok(true),
        Some("off" | "0") => Ok(false),
        Some(other) => Err(Error::new(ErrorKind::Usage, format!("{name} must be `on` or `off`, not `{other}`"))),
    }
}

fn source(collective: &Collective) -> Result<Source> {
    let name = format!("GOALC_{collective}").to_uppercase();
    Ok(match variable(&name) {
        None => Source::Library,
        Some(value) if value.eq_ignore_ascii_case("mpi") => Source::Mpi,
        Some(value) => {
            Source::UserSchedule { template: Template::open(&value)?, setting: format!("{name}={}", value.display()) }
        }
    })
}

pub fn wants_progress_thread() -> Result<bool> {
    Ok(switch("GOALC_PROGRESS_THREAD", false)? && switch("GOALC_PRELOAD", true)?)
}

/// Those that the C interface shares with the preload.
pub fn options() -> Result<Options> {
    let mut options = Options::default();
    options.machine = variable("GOALC_MACHINE").map(Machine::open).transpose()?;
    options.shared_memory = switch("GOALC_SHARED_MEMORY", true)?;
    Ok(options)
}

impl Settings {
    fn read() -> Result<Self> {
        Ok(Self {
            is_on: switch("GOALC_PRELOAD", true)?,
            has_progress_thread: wants_progress_thread()?,
            recording: variable("GOALC_RECORD").map(PathBuf::from),
            options: options()?,
            tuning: variable("GOALC_TUNING").map(Tuning::open).transpose()?,
            sources: Collective::ALL.iter().map(source).collect::<Result<_>>()?,
        })
    }

    pub fn has_user_schedule(&self) -> bool {
        self.sources.iter().any(|source| matches!(source, Source::UserSchedule { .. }))
    }

    /// Differs between ranks that would not even set up alike. What files hold is compared while they do.
    pub fn digest(&self) -> i64 {
        let mut state = DefaultHasher::new();
        (
            self.is_on,
            self.has_progress_thread,
            self.recording.is_some(),
            format!("{:?}", self.options),
            self.tuning.is_some(),
        )
            .hash(&mut state);
        self.sources.iter().for_each(|source| std::mem::discriminant(source).hash(&mut state));
        // It must be possible to negate it.
        (state.finish() >> 1) as i64
    }
}
