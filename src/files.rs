//! Reading text files, and writing any file so that it is whole or absent.

mod replacement;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

pub(crate) use replacement::Replacement;
#[cfg(feature = "tensor")]
pub(crate) use replacement::Temporary;
#[cfg(any(feature = "cli", feature = "mpi"))]
pub(crate) use replacement::discard_unfinished;

use crate::{Error, Result};

/// Reads a text file. Bytes that are not UTF-8 become U+FFFD, which is harmless in a comment and a syntax error elsewhere.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes =
        fs::read(path).map_err(|cause| Error::unreadable(format!("cannot read {}: {cause}", path.display())))?;
    Ok(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// Refuses a TOML file that states another version of its format than this.
pub(crate) fn check_version(table: &toml::Table, known: i64) -> Result<(), String> {
    let other = table.get("version").filter(|version| version.as_integer() != Some(known));
    other.map_or(Ok(()), |other| Err(format!("its version is {other}, and this goalc reads version {known}")))
}

/// Writes a file through a temporary one beside it, so that a failure leaves any earlier file as it was.
pub fn write_atomically(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    replace(path, fill).map_err(|cause| cannot_write(path, &cause))
}

/// Finds out before long work whether [`write_atomically`] could begin. Nothing is left behind.
pub fn ensure_writable(path: &Path) -> Result<()> {
    let attempt = match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(metadata) if !metadata.is_file() => Ok(()),
        _ => Replacement::of(path).map(drop),
    };
    attempt.map_err(|cause| cannot_write(path, &cause))
}

pub(crate) fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    Error::failed(format!("cannot write {}: {cause}", path.display()))
}

fn replace(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> io::Result<()> {
    let write = |file: &File| {
        let mut writer = BufWriter::with_capacity(1 << 16, file);
        fill(&mut writer)?;
        writer.flush()
    };
    // Renaming would replace a device or a pipe instead of writing to it.
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return unless_closed(write(&File::create(path)?));
    }
    let replacement = Replacement::of(path)?;
    write(&replacement.file)?;
    replacement.commit()
}

/// A reader that has seen enough and closed its pipe is no error.
pub(crate) fn unless_closed(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|cause| if cause.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(cause) })
}
