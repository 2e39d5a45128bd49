//! Plans as versioned JSON.

use std::io::Write;
use std::path::Path;

use goalc_base::{Error, Result, files};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A kind of stored plan.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub name: &'static str,
    /// The version that is written. Every earlier one is read too.
    pub version: u32,
}

/// The first fields of a stored plan. A path written by hand may leave them out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Header {
    format: Option<String>,
    pub version: Option<u32>,
}

impl Header {
    pub fn new(format: Format) -> Self {
        Self { format: Some(format.name.to_owned()), version: Some(format.version) }
    }
}

/// What is wrong with some JSON. The parser does not say what its limit is.
pub(crate) fn describe(cause: &serde_json::Error) -> String {
    cause.to_string().replace("recursion limit exceeded", "brackets nest past the limit of 127 levels")
}

pub(crate) fn parse<T: DeserializeOwned>(text: &str, name: &str, format: Format) -> Result<T> {
    let Format { name: format, version } = format;
    let text = text.trim_start_matches('\u{feff}');
    let malformed = |cause| Error::unreadable(format!("{name} is not a {format}: {}", describe(&cause)));
    match serde_json::from_str(text).map_err(malformed)? {
        Header { format: Some(found), .. } if found != format => {
            Err(Error::unreadable(format!("{name} is a {found}, not a {format}")))
        }
        Header { version: Some(found), .. } if !(1..=version).contains(&found) => {
            Err(Error::unreadable(format!("{name} has version {found}, and this goalc reads version {version}")))
        }
        _ => serde_json::from_str(text).map_err(malformed),
    }
}

pub(crate) fn read<T: DeserializeOwned>(path: &Path, format: Format) -> Result<T> {
    parse(&files::read_text(path)?, &path.display().to_string(), format)
}

pub(crate) fn write(path: &Path, plan: &impl Serialize) -> Result<()> {
    files::write_atomically(path, |file| {
        serde_json::to_writer(&mut *file, plan)?;
        file.write_all(b"\n")
    })
}
