//! Reading text files, and writing any file so that it is whole or absent.

mod destination;
mod replacement;

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

pub use destination::{Destination, ensure_separate, is_same_file};
pub use replacement::{Replacement, Temporary, discard_unfinished};

use crate::{Error, Result};

/// The limit, in bytes, on a text whose format has none of its own.
const LONGEST_TEXT: usize = 256 << 20;
/// The bytes that are gathered for one system call: what a pipe holds on Linux.
pub const WRITE_BUFFER: usize = 1 << 16;

/// Reads a text file. Bytes that are not UTF-8 become U+FFFD, which is harmless in a comment and a syntax error elsewhere.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_within(path, LONGEST_TEXT)
}

/// The same, with a limit in bytes.
pub fn read_text_within(path: &Path, limit: usize) -> Result<String> {
    let bytes = read_within(path, limit)?;
    Ok(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// Reads a whole file, unless it has more bytes than the limit.
pub fn read_within(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let unreadable = |cause: io::Error| Error::unreadable(format!("cannot read {}: {cause}", path.display()));
    let (file, mut bytes) = (File::open(path).map_err(unreadable)?, Vec::new());
    let stated = file.metadata().map_err(unreadable)?.len() as usize;
    if stated <= limit {
        bytes.try_reserve_exact(stated).map_err(|cause| unreadable(cause.into()))?;
        file.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    }
    if stated.max(bytes.len()) > limit {
        return Err(Error::rejected(format!(
            "{} is past the limit of {} MiB",
            path.display(),
            limit.div_ceil(1 << 20)
        )));
    }
    Ok(bytes)
}

/// Writes a file through a temporary one beside it, so that a failure leaves any earlier file as it was.
pub fn write_atomically(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    replace(path, fill).map_err(|cause| cannot_write(path, &cause))
}

/// Finds out before long work whether [`write_atomically`] could begin. Nothing is left behind.
pub fn ensure_writable(path: &Path) -> Result<()> {
    let attempt = Destination::of(path).and_then(|destination| match destination {
        Destination::File(target) => Replacement::of(target).map(drop),
        Destination::Descriptor(_) | Destination::Special => Ok(()),
    });
    attempt.map_err(|cause| cannot_write(path, &cause))
}

pub fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    // A writer's own error, such as too little memory, keeps its kind.
    let own = cause.get_ref().and_then(|inner| inner.downcast_ref::<Error>());
    Error::new(own.map_or(crate::ErrorKind::Failed, Error::kind), format!("cannot write {}: {cause}", path.display()))
}

fn replace(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> io::Result<()> {
    let write = |file: &File| {
        let mut writer = BufWriter::with_capacity(WRITE_BUFFER, file);
        fill(&mut writer)?;
        writer.flush()
    };
    match Destination::of(path)? {
        Destination::File(target) => {
            let replacement = Replacement::of(target)?;
            write(&replacement.file)?;
            replacement.commit()
        }
        Destination::Descriptor(number) => unless_closed(write(&destination::open_descriptor(number, path)?)),
        Destination::Special => unless_closed(write(&File::create(path)?)),
    }
}

/// A reader that has seen enough and closed its pipe is no error.
pub fn unless_closed(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|cause| if cause.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(cause) })
}
