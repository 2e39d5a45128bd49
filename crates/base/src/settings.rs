//! What the TOML files, of machines and of tunings, have in common.

use std::path::Path;

use crate::{Error, Result, files};

/// Enough to name the host of every rank.
const MAX_BYTES: usize = 16 << 20;

/// Reads a file of some `kind`, unless it states a version after `newest`. `convert` gets its table and its text.
pub fn read<T>(
    path: &Path,
    kind: &str,
    newest: i64,
    convert: impl FnOnce(toml::Table, &str) -> Result<T, String>,
) -> Result<T> {
    let (text, name) = (files::read_text_within(path, MAX_BYTES)?, path.display());
    let text = text.trim_start_matches('\u{feff}');
    let refuse = |cause: String| Error::unreadable(format!("{name} is not a {kind} file: {}", cause.trim_end()));
    let table: toml::Table = text.parse().map_err(|cause| refuse(describe(&cause, text)))?;
    match table
        .get("version")
        .filter(|stated| !stated.as_integer().is_some_and(|version| (1..=newest).contains(&version)))
    {
        Some(other) => {
            Err(Error::unreadable(format!("{name} has version {other}, and this goalc reads up to version {newest}")))
        }
        None => convert(table, text).map_err(refuse),
    }
}

/// The parser's own message quotes a line of any length, and does not say what its limit is.
pub fn describe(cause: &toml::de::Error, text: &str) -> String {
    let line = 1 + text.bytes().take(cause.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count();
    match cause.message() {
        message if message.contains("recursion") => {
            format!("line {line}: tables and lists nest past the limit of 80 levels")
        }
        message => format!("line {line}: {message}"),
    }
}
