//! Reading text files, and writing any file so that it is whole or absent.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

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
        return write(&File::create(path)?);
    }
    let replacement = Replacement::of(path)?;
    write(replacement.temporary.as_file())?;
    replacement.commit()
}

/// A temporary file that takes the place of another when it is committed, and vanishes otherwise.
pub(crate) struct Replacement {
    pub temporary: NamedTempFile,
    target: PathBuf,
}

impl Replacement {
    /// The file that a path leads to, through any links.
    pub fn target(path: &Path) -> io::Result<PathBuf> {
        if path.exists() { fs::canonicalize(path) } else { std::path::absolute(path) }
    }

    pub fn of(path: &Path) -> io::Result<Self> {
        let target = Self::target(path)?;
        let folder = target.parent().unwrap_or(&target);
        let temporary = tempfile::Builder::new().prefix(".goalc").make_in(folder, |path| File::create_new(path))?;
        if let Ok(metadata) = fs::metadata(path) {
            temporary.as_file().set_permissions(metadata.permissions())?;
        }
        Ok(Self { temporary, target })
    }

    pub fn commit(self) -> io::Result<()> {
        self.temporary.as_file().sync_all()?;
        self.temporary.persist(self.target).map(drop).map_err(|failure| failure.error)
    }
}
