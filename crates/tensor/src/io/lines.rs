//! A text file as lines, or as blocks of whole lines.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use super::source::Source;
use super::{Fault, Reading};

/// The longest line, in bytes. Dense files may have a whole row on one.
const LONGEST_LINE: u64 = 64 << 20;
/// Lines are taken one at a time only up to the first entries.
const MOST_LEADING_LINES: u64 = 1_000_000;
/// The text that one thread parses at a time.
const BLOCK: u64 = 256 << 10;

#[derive(Clone)]
pub struct Line {
    pub number: u64,
    /// Where it starts in the file.
    pub position: u64,
    pub bytes: Vec<u8>,
}

impl Line {
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }

    pub fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault::At(self.number, cause.into())
    }
}

pub struct Lines {
    pub source: Source,
    /// The byte that ends lines: a carriage return only in a file without line feeds.
    pub newline: u8,
    /// Lines that were looked at and are to be read again.
    returned: VecDeque<Line>,
    number: u64,
    position: u64,
    /// No block starts here or later.
    end: u64,
}

impl Lines {
    pub fn new(mut source: Source) -> Reading<Self> {
        let head = source.bytes.fill_buf()?;
        if head.starts_with(&[0xff, 0xfe]) || head.starts_with(&[0xfe, 0xff]) {
            return Err(Fault::whole("it is UTF-16 text: save it as UTF-8"));
        } else if head.contains(&0) {
            return Err(Fault::whole("it is binary, but not .npy, .npz, .gtn or gzip"));
        }
        let newline =
            if head[..head.len().saturating_sub(1)].contains(&b'\r') && !head.contains(&b'\n') { b'\r' } else { b'\n' };
        let position = 3 * head.chunks(3).take_while(|mark| *mark == "\u{feff}".as_bytes()).count();
        source.bytes.consume(position);
        Ok(Self { source, newline, returned: VecDeque::new(), number: 0, position: position as u64, end: u64::MAX })
    }

    /// The number and position of the next line.
    pub fn place(&self) -> (u64, u64) {
        self.returned.front().map_or((self.number + 1, self.position), |line| (line.number, line.position))
    }

    pub fn next(&mut self) -> Reading<Option<Line>> {
        if let Some(line) = self.returned.pop_front() {
            return Ok(Some(line));
        }
        let mut line = Line { number: self.number + 1, position: self.position, bytes: Vec::new() };
        if line.number > MOST_LEADING_LINES {
            return Err(line.fault(format!("the entries must start within {MOST_LEADING_LINES} lines")));
        }
        self.finish_line(&mut line.bytes).map_err(|cause| line.fault(cause))?;
        self.number += 1;
        Ok((!line.bytes.is_empty()).then_some(line))
    }

    /// Puts lines back, to be read next.
    pub fn put_back(&mut self, lines: Vec<Line>) {
        lines.into_iter().rev().for_each(|line| self.returned.push_front(line));
    }

    fn finish_line(&mut self, bytes: &mut Vec<u8>) -> Result<(), String> {
        let read =
            (&mut self.source.bytes).take(LONGEST_LINE).read_until(self.newline, bytes).map_err(describe)? as u64;
        self.position += read;
        if read == LONGEST_LINE { Err(format!("the line is longer than {} MiB", LONGEST_LINE >> 20)) } else { Ok(()) }
    }

    /// Restricts a seekable file to the lines that start in a range of bytes, which lies after the next line's start.
    pub fn restrict(&mut self, range: std::ops::Range<u64>) -> Reading<()> {
        // A line starts within the range only after a newline, and that may be the byte before it.
        let inside_line = range.start > self.place().1;
        self.returned.clear();
        (self.position, self.end) = (range.start - u64::from(inside_line), range.end);
        self.source.skip(u64::MAX, self.position)?;
        if inside_line { self.finish_line(&mut Vec::new()).map_err(Fault::whole) } else { Ok(()) }
    }

    /// Replaces `block` by the next whole lines; by nothing at the end. On failure it keeps the lines before the fault.
    pub fn next_block(&mut self, block: &mut Vec<u8>) -> Result<(), String> {
        block.clear();
        self.returned.drain(..).for_each(|line| block.extend(line.bytes));
        let wanted = BLOCK.min(self.end.saturating_sub(self.position));
        block.reserve(wanted as usize + 256);
        let result = (&mut self.source.bytes).take(wanted).read_to_end(block).map_err(describe).and_then(|read| {
            self.position += read as u64;
            if read > 0 && block.last() != Some(&self.newline) { self.finish_line(block) } else { Ok(()) }
        });
        if result.is_err() {
            block.truncate(memchr::memrchr(self.newline, block).map_or(0, |last| last + 1));
        }
        result
    }
}

fn describe(cause: io::Error) -> String {
    if cause.kind() == io::ErrorKind::UnexpectedEof {
        "the compressed file is truncated".into()
    } else {
        cause.to_string()
    }
}
