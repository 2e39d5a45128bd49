//! The entries of a text file, parsed block by block on all threads.
//!
//! Each thread takes the next block of whole lines and parses it into a piece. Pieces are appended in the file's order,
//! so the entries, and the first fault, are the same on any number of threads.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use goalc_base::Result;
use rayon::prelude::*;

use super::header::Header;
use super::lines::Lines;
use super::tally::IndexRange;
use super::{Fault, Reading, Share, fields};
use crate::DType;
use crate::storage::forms::indices::{Index, Indices, each_width};
use crate::storage::memory::budget::{self, CallLimit, Claim};
use crate::storage::{memory, simd};

/// A file is read to its end, for a better message, unless its header's count is out by more than this.
pub const MOST_MISCOUNTED: u64 = 1 << 20;
/// A number of this many decimal digits always fits `i64`. Longer ones take the slow path.
const MOST_PLAIN_DIGITS: usize = 18;
/// The pieces that may wait for an earlier one, for each thread. Threads of about one speed never have as many.
const WAITING_PIECES_PER_THREAD: usize = 3;
/// The bytes that a thread takes for its block, its piece and those that wait, where lines are short.
const THREAD_BYTES: usize = 4 << 20;

/// All entries, with their indices as the file has them unless its base is stated.
pub struct Body {
    pub indices: Vec<Indices>,
    /// The numbers of each value in turn. Integers are kept as their bits.
    pub numbers: Vec<f64>,
    pub large_integers: Vec<LargeInteger>,
    pub entries: u64,
    pub ranges: Vec<IndexRange>,
    /// The number of the last line.
    pub last_line: u64,
}

/// The exact value of one of the numbers, which `f64` has rounded.
pub struct LargeInteger {
    pub position: usize,
    pub value: i64,
}

/// The entries of one block.
#[derive(Default)]
struct Piece {
    indices: Vec<Vec<u64>>,
    numbers: Vec<f64>,
    large_integers: Vec<LargeInteger>,
    entries: u64,
    lines: u64,
    /// What is wrong with the line after those.
    fault: Option<String>,
}

impl Piece {
    /// Forgets the fields of a line that was parsed only in part.
    fn drop_partial_entry(&mut self, numbers_per_entry: usize) {
        let entries = self.entries as usize;
        self.indices.iter_mut().for_each(|indices| indices.truncate(entries));
        self.numbers.truncate(entries * numbers_per_entry);
        while self.large_integers.last().is_some_and(|last| last.position >= self.numbers.len()) {
            self.large_integers.pop();
        }
    }
}

/// Hands out the blocks of a file, numbered from 0.
struct Blocks<'a> {
    lines: &'a mut Lines,
    next: usize,
    has_ended: bool,
}

impl Blocks<'_> {
    /// Fills `block`, and returns its number and why the file could not be read beyond it.
    fn take(&mut self, block: &mut Vec<u8>) -> Option<(usize, Option<String>)> {
        if self.has_ended {
            return None;
        }
        let fault = self.lines.next_block(block).err();
        self.has_ended = fault.is_some() || block.is_empty();
        self.next += 1;
        Some((self.next - 1, fault))
    }
}

/// Appends pieces in the order of their blocks.
struct Collector {
    body: Reading<Body>,
    next: usize,
    /// Pieces that were finished before an earlier one.
    waiting: BTreeMap<usize, Piece>,
    most_waiting: usize,
    /// Whether so many have waited. No block is then taken until all threads have handed theirs in.
    is_paused: bool,
    /// Appended pieces, whose memory is used again.
    spare: Vec<Piece>,
}

impl Collector {
    /// Takes a block's piece and returns one to fill next, or none after a fault or if too many wait for a slow thread.
    fn exchange(&mut self, number: usize, piece: Piece, header: &Header) -> Option<Piece> {
        self.waiting.insert(number, piece);
        while let Some(mut ready) = self.waiting.remove(&self.next) {
            if let Ok(body) = &mut self.body
                && let Err(fault) = body.append(&mut ready, header)
            {
                self.body = Err(fault);
            }
            self.spare.push(ready);
            self.next += 1;
        }
        self.is_paused |= self.waiting.len() >= self.most_waiting;
        (self.body.is_ok() && !self.is_paused).then(|| self.spare.pop().unwrap_or_default())
    }
}

/// What is taken from each index of a mode, and the bound that must then hold.
#[derive(Clone, Copy)]
struct Mode {
    base: u64,
    bound: u64,
}

pub struct Parser<'a> {
    header: &'a Header,
    /// The type that the caller asked for.
    dtype: Option<DType>,
    /// Whether numbers are parsed as `i64`.
    pub integers: bool,
    /// A number of less magnitude is not an integer that the type would round.
    exact_below: f64,
    newline: u8,
    /// Empty if the lines have no indices.
    modes: Vec<Mode>,
    numbers_per_entry: usize,
}

impl<'a> Parser<'a> {
    pub fn new(header: &'a Header, dtype: Option<DType>, newline: u8) -> Self {
        let mode = |mode: usize| {
            let extent = header.shape.as_ref().map_or(u64::MAX, |shape| shape[mode]);
            match header.base.stated(mode) {
                Some(base) => Mode { base, bound: extent },
                // The file may turn out to count from 1.
                None => Mode { base: 0, bound: extent.saturating_add(1) },
            }
        };
        let exact_below = match dtype {
            _ if header.is_floating_point => f64::INFINITY,
            Some(DType::F32 | DType::C64) => (1u64 << f32::MANTISSA_DIGITS) as f64,
            _ => (1u64 << f64::MANTISSA_DIGITS) as f64,
        };
        Self {
            header,
            dtype,
            integers: dtype == Some(DType::I64) && header.parts == 1,
            exact_below,
            newline,
            modes: if header.is_dense() { Vec::new() } else { (0..header.order).map(mode).collect() },
            numbers_per_entry: header.numbers_per_entry(),
        }
    }

    /// Parses the blocks of a share, if `lines` is not already restricted to it. The next line is number `first_line`.
    pub fn parse(&self, lines: &mut Lines, share: Share, first_line: u64, expected: usize) -> Reading<Body> {
        let extent = |mode: &Mode| if self.header.shape.is_some() { mode.bound } else { 0 };
        let mut body = Body {
            indices: self.modes.iter().map(|mode| Indices::zeroed(extent(mode), 0)).collect::<Result<_>>()?,
            numbers: Vec::new(),
            large_integers: Vec::new(),
            entries: 0,
            ranges: vec![IndexRange::EMPTY; self.modes.len()],
            last_line: first_line - 1,
        };
        body.reserve(expected, self.numbers_per_entry)?;
        let blocks = Mutex::new(Blocks { lines, next: 0, has_ended: false });
        let threads = budget::affordable_threads(THREAD_BYTES);
        let _claim = budget::claim("reading text", threads * THREAD_BYTES)?;
        let most_waiting = WAITING_PIECES_PER_THREAD * threads;
        let collector = Mutex::new(Collector {
            body: Ok(body),
            next: 0,
            waiting: BTreeMap::new(),
            most_waiting,
            is_paused: false,
            spare: Vec::new(),
        });
        let limit = CallLimit::current();
        let parse_until_paused = |_| {
            let _entered = limit.enter();
            let mut block = Vec::new();
            let mut empty = Some(Piece::default());
            while let Some(mut piece) = empty {
                let Some((number, read_fault)) = locked(&blocks).take(&mut block) else { return };
                self.parse_block(&block, number % share.count == share.index, &mut piece);
                piece.fault = piece.fault.or(read_fault);
                empty = locked(&collector).exchange(number, piece, self.header);
            }
        };
        while !locked(&blocks).has_ended && locked(&collector).body.is_ok() {
            (0..threads).into_par_iter().for_each(parse_until_paused);
            locked(&collector).is_paused = false;
        }
        collector.into_inner().unwrap_or_else(PoisonError::into_inner).body
    }

    /// Of a block that is not `wanted`, only the lines are counted.
    fn parse_block(&self, mut text: &[u8], wanted: bool, piece: &mut Piece) {
        piece.indices.resize(self.modes.len(), Vec::new());
        piece.entries = 0;
        piece.lines = 0;
        piece.fault = None;
        piece.drop_partial_entry(self.numbers_per_entry);
        if !wanted {
            piece.lines = memchr::memchr_iter(self.newline, text).count() as u64;
            return;
        }
        while !text.is_empty() {
            if let Some(rest) = self.plain_line(text, piece) {
                text = rest;
                piece.entries += 1;
            } else {
                let line;
                (line, text) = text.split_at(memchr::memchr(self.newline, text).map_or(text.len(), |end| end + 1));
                piece.drop_partial_entry(self.numbers_per_entry);
                let is_blank_or_comment =
                    matches!(line.trim_ascii_start(), [] | [b'%', ..] | [b'#', b' ', ..] | [b'/', b'/', ..]);
                if !is_blank_or_comment && let Err(cause) = self.any_line(&String::from_utf8_lossy(line), piece) {
                    piece.fault = Some(cause);
                    return;
                }
            }
            piece.lines += 1;
        }
    }

    /// Parses a line of plain digits and numbers, and returns what follows it. Leaves anything else to `any_line`.
    #[inline(always)]
    fn plain_line<'t>(&self, text: &'t [u8], piece: &mut Piece) -> Option<&'t [u8]> {
        let delimiter = self.header.delimiter;
        let after_delimiter = |rest: &'t [u8]| match rest {
            [first, rest @ ..] if *first == delimiter || (*first == b'\t' && delimiter == b' ') => {
                Some(after_blanks(rest))
            }
            _ => None,
        };
        let mut fields_left = self.modes.len() + self.numbers_per_entry;
        let mut after_field = |rest: &'t [u8]| {
            fields_left -= 1;
            if fields_left == 0 { Some(rest) } else { after_delimiter(rest) }
        };
        let mut rest = after_blanks(text);
        if self.header.has_row_labels {
            let (_, len) = digits(rest)?;
            rest = after_delimiter(&rest[len..])?;
        }
        for (indices, mode) in piece.indices.iter_mut().zip(&self.modes) {
            let (index, len) = digits(rest)?;
            indices.push(index.checked_sub(mode.base).filter(|&index| index < mode.bound)?);
            rest = after_field(&rest[len..])?;
        }
        for _ in 0..self.numbers_per_entry {
            let (number, len) = if self.integers {
                let sign = usize::from(rest.first() == Some(&b'-'));
                let (magnitude, len) = digits(&rest[sign..])?;
                (f64::from_bits(if sign == 1 { magnitude.wrapping_neg() } else { magnitude }), sign + len)
            } else {
                let (number, len): (f64, usize) = fast_float2::parse_partial(rest).ok()?;
                let is_small = number.abs() < self.exact_below;
                if !is_small {
                    let field = str::from_utf8(&rest[..len]).ok().filter(|_| number.is_finite())?;
                    self.keep_if_rounded(field, piece).ok()?;
                }
                (number, len)
            };
            piece.numbers.push(number);
            rest = after_field(&rest[len..])?;
        }
        match after_blanks(rest) {
            [last, rest @ ..] if *last == self.newline => Some(rest),
            [b'\r', b'\n', rest @ ..] => Some(rest),
            _ => None,
        }
    }

    /// If the piece's next number is an integer that floating point rounds, keeps its exact value or refuses it.
    #[cold]
    fn keep_if_rounded(&self, field: &str, piece: &mut Piece) -> Result<(), String> {
        let dtype = self.dtype.unwrap_or(DType::F64);
        let Some(integer) = field.parse().ok().filter(|&integer| super::rounds(dtype, integer)) else { return Ok(()) };
        match i64::try_from(integer) {
            Ok(value) if self.dtype.is_none() && self.header.parts == 1 => {
                piece.large_integers.push(LargeInteger { position: piece.numbers.len(), value });
                Ok(())
            }
            Ok(_) if self.header.parts == 1 => {
                Err(format!("{dtype} would round the integer {integer}: say --dtype i64"))
            }
            _ => Err(format!("{dtype} would round the integer {integer}: if it may, write it with a decimal point")),
        }
    }

    /// Parses a line in any spelling, or says what is wrong with it.
    fn any_line(&self, line: &str, piece: &mut Piece) -> Result<(), String> {
        let fields = fields::split(line);
        if fields.is_empty() {
            return Ok(());
        }
        let fields = &fields[usize::from(self.header.has_row_labels)..];
        self.check_fields(line, fields.len())?;
        let (indices, numbers) = fields.split_at(self.modes.len());
        for (mode, field) in indices.iter().enumerate() {
            piece.indices[mode].push(self.index(field, mode)?);
        }
        for field in numbers {
            let number =
                if self.integers { f64::from_bits(fields::integer(field)? as u64) } else { fields::real(field)? };
            if !self.integers && !self.header.is_floating_point {
                self.keep_if_rounded(field, piece)?;
            }
            piece.numbers.push(number);
        }
        // Only a pattern has no numbers.
        piece.entries += numbers.len().checked_div(self.numbers_per_entry).unwrap_or(1) as u64;
        Ok(())
    }

    /// Refuses a line with the wrong number of fields, or with commas that may be decimal ones.
    fn check_fields(&self, line: &str, found: usize) -> Result<(), String> {
        let Header { parts, table_width, delimiter, .. } = *self.header;
        let order = self.modes.len();
        // Under a header, the values of a dense tensor may be broken into lines anywhere.
        let is_free_form = self.header.is_dense() && table_width.is_none();
        let fits = if is_free_form { found.is_multiple_of(parts) } else { found == order + self.numbers_per_entry };
        if !fits {
            let value = ["no value", "a value", "a real and an imaginary part"][parts];
            return Err(match table_width {
                Some(width) => format!("expected {width} values as on the first line, but found {found}"),
                None => format!("expected {order} indices and {value}, but found {found} fields"),
            });
        }
        let could_be_one_number = is_free_form && parts == 1 && found == 2;
        if found > 1 && fields::delimiter(line) == ',' && (delimiter != b',' || could_be_one_number) {
            let cause = "a comma here may be a decimal one: write a decimal point, and separate all fields alike";
            return Err(cause.into());
        }
        Ok(())
    }

    /// An index less its mode's base.
    fn index(&self, field: &str, mode: usize) -> Result<u64, String> {
        let index = fields::natural(field, "an index").map_err(|cause| {
            let could_be_table = self.header.other_readings.table && fields::real(field).is_ok();
            if could_be_table { cause + "; if the file is a dense table, say --read-as rows" } else { cause }
        })?;
        let Mode { base, bound } = self.modes[mode];
        let shifted = index
            .checked_sub(base)
            .ok_or("indices count from 1 here, but one is 0; if they count from 0, say --index-base 0")?;
        if shifted >= bound {
            let extent = self.header.shape.as_ref().map_or(u64::MAX, |shape| shape[mode]);
            return Err(format!("index {index} is outside mode {}, whose extent is {extent}", mode + 1));
        }
        Ok(shifted)
    }
}

#[inline(always)]
fn after_blanks(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] = text {
        text = rest;
    }
    text
}

/// A number of at most [`MOST_PLAIN_DIGITS`] at the start of a text, and its length.
#[inline(always)]
fn digits(text: &[u8]) -> Option<(u64, usize)> {
    // Up to seven digits are converted at once within one word (SWAR), with no branch on how many there are: three
    // multiplications join neighbouring digits, then pairs, then groups of four.
    if let Some(&word) = text.first_chunk::<8>() {
        let word = u64::from_le_bytes(word) ^ 0x3030_3030_3030_3030;
        let len = ((word.wrapping_add(0x7676_7676_7676_7676) | word) & 0x8080_8080_8080_8080).trailing_zeros() / 8;
        if (1..8).contains(&len) {
            let word = word << (64 - 8 * len);
            let pairs = (word.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
            let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
            return Some((fours.wrapping_mul(10_000 << 32 | 1) >> 32, len as usize));
        }
    }
    let len = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (1..=MOST_PLAIN_DIGITS)
        .contains(&len)
        .then(|| (text[..len].iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')), len))
}

impl Body {
    fn reserve(&mut self, entries: usize, numbers_per_entry: usize) -> Result<Vec<Claim>> {
        let of_mode =
            |indices: &mut Indices| each_width!(Indices, indices, indices => memory::reserve(indices, entries));
        self.indices
            .iter_mut()
            .map(of_mode)
            .chain([memory::reserve(&mut self.numbers, entries * numbers_per_entry)])
            .collect()
    }

    fn append(&mut self, piece: &mut Piece, header: &Header) -> Reading<()> {
        self.last_line += piece.lines;
        if let Some(cause) = piece.fault.take() {
            return Err(Fault::At(self.last_line + 1, cause));
        } else if let Some(count) = header.count.filter(|count| self.entries > count.saturating_add(MOST_MISCOUNTED)) {
            return Err(Fault::whole(format!("the header promises {count} entries, but over {} follow", self.entries)));
        }
        for ((all, new), range) in self.indices.iter_mut().zip(&piece.indices).zip(&mut self.ranges) {
            *range = simd::vectorised(
                #[inline(always)]
                || new.iter().fold(*range, |range, &index| range.union(IndexRange { least: index, largest: index })),
            );
            if Indices::width_for(range.largest + 1) > all.width() {
                *all = all.resized(range.largest + 1, 0)?;
            }
        }
        let _claims = self.reserve(piece.entries as usize, header.numbers_per_entry())?;
        for (all, new) in self.indices.iter_mut().zip(&piece.indices) {
            each_width!(Indices, all, all => extend_narrowed(all, new));
        }
        let _claim = memory::reserve(&mut self.large_integers, piece.large_integers.len())?;
        for LargeInteger { position, value } in piece.large_integers.drain(..) {
            self.large_integers.push(LargeInteger { position: self.numbers.len() + position, value });
        }
        self.numbers.extend_from_slice(&piece.numbers);
        self.entries += piece.entries;
        Ok(())
    }
}

fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

fn extend_narrowed<I: Index>(all: &mut Vec<I>, new: &[u64]) {
    all.extend(new.iter().map(|&index| I::narrowed(index)));
}
