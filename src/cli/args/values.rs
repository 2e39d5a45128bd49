//! Parsers for the values of options that several subcommands have.

use std::path::PathBuf;
use std::time::Duration;

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a number of seconds above 0")
}

pub fn not_negative(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value| (0.0..f64::INFINITY).contains(value)).ok_or("expected a number, 0 or more")
}

/// A name and its file.
pub fn binding(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(name, file)| !name.is_empty() && !file.is_empty());
    parts.map(|(name, file)| (name.trim().into(), file.into())).ok_or("expected a name and a file, such as A=a.npy")
}

#[cfg(feature = "tensor")]
pub fn at_least_one(text: &str) -> Result<std::num::NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "expected a whole number, 1 or more")
}

pub fn bytes(text: &str) -> Result<bytesize::ByteSize, &'static str> {
    text.parse().map_err(|_| "expected a size, such as 4096, 500MB or 1GiB")
}
