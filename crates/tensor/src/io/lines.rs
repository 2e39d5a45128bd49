//! Cuts the bytes of a `source` into lines: one at a time for the header, which `dialect` may put back, and in blocks of
//! whole lines for the threads of `body`.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use super::source::Source;
use super::{Fault, Reading, fields};

/// The longest line, in bytes. Dense files may have a whole row on one.
const LONGEST_LINE: u64 = 64 << 20;
/// Lines are taken one at a time only up to the first entries.
const MOST_LEADING_LINES: u64 = 1_000_000;
/// The bytes that one thread parses at a time. With their entries they fit a core's cache.
const BLOCK_BYTES: u64 = 256 << 10;
/// Room in bytes for the rest of a block's last line, so that an ordinary one needs no reallocation.
const LINE_ALLOWANCE: usize = 256;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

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

    pub fn field_count(&self) -> usize {
        fields::split(&self.text()).len()
    }

    /// The fields as whole numbers. A message calls each of them `what`.
    pub fn naturals(&self, what: &str) -> Reading<Vec<u64>> {
        let natural = |field: &&str| fields::natural(field, what).map_err(|cause| self.fault(cause));
        fields::split(&self.text()).iter().map(natural).collect()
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
        // A carriage return at the very end may be half of a CRLF.
        let has_return = head[..head.len().saturating_sub(1)].contains(&b'\r');
        let newline = if has_return && !head.contains(&b'\n') { b'\r' } else { b'\n' };
        let marks = head.chunks(BYTE_ORDER_MARK.len()).take_while(|&mark| mark == BYTE_ORDER_MARK).count();
        let position = marks * BYTE_ORDER_MARK.len();
        source.bytes.consume(position);
        Ok(Self { source, newline, returned: VecDeque::new(), number: 0, position: position as u64, end: u64::MAX })
    }

    /// The number of the next line.
    pub fn next_number(&self) -> u64 {
        self.returned.front().map_or(self.number + 1, |line| line.number)
    }

    /// Where in the file the next line starts.
    pub fn next_position(&self) -> u64 {
        self.returned.front().map_or(self.position, |line| line.position)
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
        if line.bytes.is_empty() {
            return Ok(None);
        }
        self.number += 1;
        Ok(Some(line))
    }

    /// The next line that is neither blank nor a comment. A message calls it `expected`.
    pub fn next_with_fields(&mut self, expected: &str) -> Reading<Line> {
        let last = self.next_number().saturating_sub(1).max(1);
        while let Some(line) = self.next()? {
            if line.field_count() > 0 {
                return Ok(line);
            }
        }
        Err(Fault::At(last, format!("the file ends before {expected}")))
    }

    /// A line of exactly `count` whole numbers, which a message calls `what`. For none, no line is read.
    pub fn naturals(&mut self, count: usize, what: &str) -> Reading<Vec<u64>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let line = self.next_with_fields(what)?;
        let numbers = line.naturals(&format!("part of {what}"))?;
        if numbers.len() != count {
            return Err(line.fault(format!("expected {count} numbers for {what}, but found {}", numbers.len())));
        }
        Ok(numbers)
    }

    /// Up to `count` of the next lines that have fields, which stay to be read.
    pub fn peek(&mut self, count: usize) -> Reading<Vec<Line>> {
        let mut found = Vec::new();
        let mut to_return = Vec::new();
        while found.len() < count
            && let Some(line) = self.next()?
        {
            if line.field_count() > 0 {
                found.push(line.clone());
            }
            if !found.is_empty() {
                to_return.push(line);
            }
        }
        self.put_back(to_return);
        Ok(found)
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
        let inside_line = range.start > self.next_position();
        self.returned.clear();
        (self.position, self.end) = (range.start - u64::from(inside_line), range.end);
        self.source.skip(u64::MAX, self.position)?;
        if inside_line { self.finish_line(&mut Vec::new()).map_err(Fault::whole) } else { Ok(()) }
    }

    /// Replaces `block` by the next whole lines; by nothing at the end. On failure it keeps the lines before the fault.
    pub fn next_block(&mut self, block: &mut Vec<u8>) -> Result<(), String> {
        block.clear();
        self.returned.drain(..).for_each(|line| block.extend(line.bytes));
        let wanted = BLOCK_BYTES.min(self.end.saturating_sub(self.position));
        block.reserve(wanted as usize + LINE_ALLOWANCE);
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
