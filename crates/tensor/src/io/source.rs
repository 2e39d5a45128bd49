//! Opens a file as a stream of bytes for every reader, and decompresses it if it is gzip.
//!
//! It also bounds how many bytes there can be, so that a damaged header or a small file that expands enormously is refused
//! before it fills memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use flate2::bufread::MultiGzDecoder;

use super::{Fault, Reading};
use crate::progress::Progress;

/// The first bytes of a gzip file (RFC 1952).
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
/// Deflate, the method of gzip and zip, cannot shrink anything by more.
pub const DEFLATE_RATIO: u64 = 1032;
/// How many times its size a gzip file may expand to. Lines of distinct entries shrink by far less.
/// Only arrays do by more, and their headers give their size.
const MOST_EXPANSION_RATIO: u64 = 100;
/// The bytes to which any file may expand, so that small, repetitive ones are not refused.
const ALWAYS_EXPANDED_BYTES: u64 = 8 << 20;

/// A file's bytes, decompressed if they were gzip.
pub struct Source {
    pub bytes: Box<dyn BufRead + Send>,
    /// The file and its length, if it is an ordinary, uncompressed one, so that parts of it can be sought.
    pub seekable: Option<(File, u64)>,
    /// The most bytes that there can be, unless it is a pipe.
    pub most_bytes: Option<u64>,
    counters: Arc<ReadCounters>,
}

/// Shared by the reader of the compressed bytes and that of the decompressed ones.
struct ReadCounters {
    progress: Progress,
    /// The bytes that may be decompressed in all, which grow as the file is read.
    allowed: AtomicU64,
}

struct CountingFile {
    file: File,
    counters: Arc<ReadCounters>,
}

impl Read for CountingFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer)?;
        self.counters.progress.advance(read as u64);
        self.counters.allowed.fetch_add(MOST_EXPANSION_RATIO * read as u64, Relaxed);
        Ok(read)
    }
}

struct Decompressed {
    decoder: MultiGzDecoder<Box<dyn BufRead + Send>>,
    given: u64,
    counters: Arc<ReadCounters>,
}

impl Read for Decompressed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.given > self.counters.allowed.load(Relaxed) {
            return Err(io::Error::other(format!(
                "it expands past the limit of {MOST_EXPANSION_RATIO} times its size; if that is intended, decompress it first"
            )));
        }
        self.decoder.read(buffer).inspect(|&read| self.given += read as u64)
    }
}

impl Source {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let counters = Arc::new(ReadCounters {
            progress: Progress::new("reading", metadata.len()),
            allowed: ALWAYS_EXPANDED_BYTES.into(),
        });
        let length = metadata.is_file().then_some(metadata.len());
        let seekable = length.map(|length| file.try_clone().map(|file| (file, length))).transpose()?;
        let mut bytes = Box::new(BufReader::new(CountingFile { file, counters: counters.clone() }));
        if !bytes.fill_buf()?.starts_with(GZIP_MAGIC) {
            return Ok(Self { bytes, seekable, most_bytes: length, counters });
        }
        let bytes = Decompressed { decoder: MultiGzDecoder::new(bytes), given: 0, counters: counters.clone() };
        let most_bytes = length.map(|length| length.saturating_mul(DEFLATE_RATIO));
        Ok(Self { bytes: Box::new(BufReader::new(bytes)), seekable: None, most_bytes, counters })
    }

    /// Lets so many more bytes be decompressed.
    pub fn allow(&self, bytes: f64) {
        self.counters.allowed.fetch_add((bytes as u64).min(u64::MAX / 2), Relaxed);
    }

    /// Allows the bytes that a header claims, unless the file cannot hold them.
    pub fn expect(&self, claimed: f64) -> Reading<()> {
        self.allow(claimed);
        self.most_bytes.map_or(Ok(()), |most| ensure_within(claimed, most))
    }

    /// Goes from the byte `position` on to the byte `target`.
    pub fn skip(&mut self, position: u64, target: u64) -> io::Result<()> {
        match &self.seekable {
            _ if position == target => {}
            Some((file, _)) => {
                let mut file = file.try_clone()?;
                file.seek(SeekFrom::Start(target))?;
                self.bytes = Box::new(BufReader::new(CountingFile { file, counters: self.counters.clone() }));
            }
            None => _ = io::copy(&mut (&mut self.bytes).take(target - position), &mut io::sink())?,
        }
        Ok(())
    }
}

pub fn ensure_within(claimed: f64, most: u64) -> Reading<()> {
    match claimed <= most as f64 {
        true => Ok(()),
        false => Err(Fault::whole(format!(
            "it is truncated: its header claims {claimed} bytes, and it holds at most {most}"
        ))),
    }
}
