//! Results go to standard output; messages and logs go to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use goalc::{Error, ErrorKind, Result, files};
use serde::Serialize;
use tracing::level_filters::LevelFilter;

use super::launcher;

/// How the user wants results.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `fields` under `--json`, and `text` otherwise.
    pub fn result(self, fields: &impl Serialize, text: impl Display) -> Result<()> {
        if self.json { print(format_args!("{}\n", serde_json::json!(fields))) } else { print(format_args!("{text}\n")) }
    }
}

/// Writes to standard output. A reader that has seen enough and closed the pipe is no error.
pub fn print(text: impl Display) -> Result<()> {
    if launcher::repeats_rank_zero() {
        return Ok(());
    }
    let mut stdout = BufWriter::new(io::stdout().lock());
    files::unless_closed(write!(stdout, "{text}").and_then(|()| stdout.flush()))
        .map_err(|cause| Error::new(ErrorKind::Failed, format!("cannot write to standard output: {cause}")))
}

/// Writes a line to standard error in one piece, so that the lines of several ranks do not mix.
pub fn message(text: impl Display) {
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn warn(warnings: &[String]) {
    if !launcher::repeats_rank_zero() {
        warnings.iter().for_each(|warning| message(format_args!("warning: {warning}")));
    }
}

/// `GOALC_LOG` sets the level: `off`, `error`, `warn` (the default), `info`, `debug` or `trace`.
pub fn start_logging() {
    let level = std::env::var("GOALC_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::WARN);
    let logger = tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr);
    // It would complain of a closed standard error on standard error, and panic.
    let logger = logger.log_internal_errors(false).with_target(false).without_time();
    // A Python process that calls the command may have a logger already.
    let _ = logger.try_init();
}
