//! The files of a recording. Each rank has one: a line with the version, a header and then events, in postcard's encoding.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use goalc_base::{Error, Result, files};
use goalc_schedule::ir::{Collective, MAX_RANKS};
use serde::{Deserialize, Serialize};

const TITLE: &str = "goalc recording, version ";
const VERSION: u32 = 1;
/// The bytes of all ranks' files. An event takes about ten, so these are more than can be simulated.
const MAX_BYTES: usize = 1 << 28;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub rank: u32,
    pub ranks: u32,
    /// The same for all ranks of one run.
    pub job: u64,
}

/// Ranks are those of `MPI_COMM_WORLD`, and a group is the number of an earlier `Group` event of the same file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Event {
    /// Nanoseconds outside MPI.
    Compute(u64),
    /// A communicator, with an identity that all its members give it.
    Group { identity: u64, members: Vec<u32> },
    /// The operations of a rank are numbered from 0, as they start.
    Start { group: u32, operation: Operation },
    /// The rank goes on only once that operation has finished. A receive says what it got, unless it was cancelled.
    Wait { operation: u64, received: Option<Message> },
    /// The rank has reached `MPI_Finalize`.
    End,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Operation {
    Send(Message),
    Receive,
    Collective(Call),
    /// A collective in which each block goes straight to its receiver. Its messages have no tags.
    Exchange {
        sent: Vec<Message>,
        received: Vec<Message>,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Message {
    pub peer: u32,
    pub tag: u32,
    pub bytes: u64,
}

/// A collective for which the library has algorithms.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub collective: Collective,
    /// A rank of its group.
    pub root: u32,
    /// The bytes in MPI's count. They are 0 on a rank that only receives, as its count may be too large.
    pub bytes: u64,
    /// The bytes of each rank's block, if they differ.
    pub counts: Vec<u64>,
}

fn path_of(folder: &Path, rank: u32) -> PathBuf {
    folder.join(format!("rank-{rank}.recording"))
}

/// Writes one rank's file as the program runs. Without an `End`, it reads as cut short.
pub struct Writer {
    file: BufWriter<File>,
    path: PathBuf,
}

impl Writer {
    pub fn create(folder: &Path, header: Header) -> Result<Self> {
        let path = path_of(folder, header.rank);
        let start = || {
            std::fs::create_dir_all(folder)?;
            let mut file = BufWriter::with_capacity(1 << 20, File::create(&path)?);
            writeln!(file, "{TITLE}{VERSION}")?;
            postcard::to_io(&header, &mut file).map_err(io::Error::other)?;
            file.flush().map(|()| file)
        };
        Ok(Self { file: start().map_err(|cause| files::cannot_write(&path, &cause))?, path })
    }

    pub fn write(&mut self, event: &Event) -> Result<()> {
        let written = postcard::to_io(event, &mut self.file).map(drop).map_err(io::Error::other);
        let flushed = written.and_then(|()| if let Event::End = event { self.file.flush() } else { Ok(()) });
        flushed.map_err(|cause| files::cannot_write(&self.path, &cause))
    }
}

/// One rank's events, without the last.
#[derive(Debug)]
pub(super) struct Trace {
    pub path: PathBuf,
    pub events: Vec<Event>,
}

pub(super) fn read_all(folder: &Path) -> Result<Vec<Trace>> {
    if !path_of(folder, 0).exists() {
        let cause = format!("{} is a folder, but no recording: it has no rank-0.recording", folder.display());
        return Err(Error::unreadable(cause));
    }
    let mut room = MAX_BYTES;
    let (first, trace) = read(path_of(folder, 0), &mut room)?;
    let mut traces = vec![trace];
    for rank in 1..first.ranks {
        let (header, trace) = read(path_of(folder, rank), &mut room)?;
        if header != (Header { rank, ..first }) {
            return Err(Error::rejected(format!("{} is from another run than rank 0's file", trace.path.display())));
        }
        traces.push(trace);
    }
    Ok(traces)
}

/// Takes the file's size off `room`.
fn read(path: PathBuf, room: &mut usize) -> Result<(Header, Trace)> {
    let bytes = files::read_within(&path, MAX_BYTES)?;
    let refuse = |cause: &str| Error::rejected(format!("{} {cause}", path.display()));
    *room = room.checked_sub(bytes.len()).ok_or_else(|| refuse("takes the recording past the limit of 256 MiB"))?;
    let mut lines = bytes.splitn(2, |&byte| byte == b'\n');
    let title = str::from_utf8(lines.next().unwrap_or_default()).ok();
    match title.and_then(|title| title.strip_prefix(TITLE)?.parse::<u32>().ok()) {
        Some(VERSION) => {}
        Some(other) => return Err(refuse(&format!("has version {other}, and this goalc reads version {VERSION}"))),
        None => return Err(refuse("is not a recording")),
    }
    let explain = |error| match error {
        postcard::Error::DeserializeUnexpectedEnd => refuse("was cut short: its rank did not reach MPI_Finalize"),
        _ => refuse("is damaged"),
    };
    let (header, mut rest) = postcard::take_from_bytes::<Header>(lines.next().unwrap_or_default()).map_err(explain)?;
    if header.rank >= header.ranks || header.ranks > MAX_RANKS {
        return Err(refuse("is damaged"));
    }
    let mut events = Vec::new();
    loop {
        match postcard::take_from_bytes(rest).map_err(explain)? {
            (Event::End, []) => return Ok((header, Trace { path, events })),
            (Event::End, _) => return Err(refuse("is damaged")),
            (event, after) => {
                events.push(event);
                rest = after;
            }
        }
    }
}
