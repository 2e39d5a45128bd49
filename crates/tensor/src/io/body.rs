//! The entries of a text file, parsed block by block on all threads.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use goalc_base::Result;
use rayon::prelude::*;

use super::header::{Base, Header, Layout};
use super::lines::Lines;
use super::{Fault, Reading, Share, fields};
use crate::storage::forms::indices::{Index, Indices, each_width};
use crate::storage::{memory, simd};

/// A file is read to its end, for a better message, unless its header's count is out by more than this.
pub const MOST_MISCOUNTED: u64 = 1 << 20;

/// All entries, with their indices as the file has them unless its base is stated.
pub struct Body {
    pub indices: Vec<Indices>,
    /// The numbers of each value in turn. Integers are kept as their bits.
    pub numbers: Vec<f64>,
    pub entries: u64,
    /// The least and the largest index of each mode.
    pub ranges: Vec<(u64, u64)>,
    /// The number of the last line.
    pub last_line: u64,
}

#[derive(Default)]
struct Piece {
    indices: Vec<Vec<u64>>,
    numbers: Vec<f64>,
    entries: u64,
    lines: u64,
    /// What is wrong with the line after those.
    fault: Option<String>,
}

pub struct Parser<'a> {
    header: &'a Header,
    integers: bool,
    newline: u8,
    /// What is taken from each index, and the bound that must then hold in each mode.
    base: u64,
    bounds: Vec<u64>,
}

impl<'a> Parser<'a> {
    pub fn new(header: &'a Header, integers: bool, newline: u8) -> Self {
        let (base, slack) = if let Base::Stated(base) = header.base { (base, 0) } else { (0, 1) };
        let bounds = match &header.shape {
            _ if header.layout != Layout::Entries => Vec::new(),
            Some(shape) => shape.iter().map(|extent| extent.saturating_add(slack)).collect(),
            None => vec![u64::MAX; header.order],
        };
        Self { header, integers, newline, base, bounds }
    }

    /// Parses the blocks of a share, if `lines` is not already restricted to it. The next line is number `first_line`.
    pub fn parse(&self, lines: &mut Lines, share: Share, first_line: u64, expected: usize) -> Reading<Body> {
        let extent = |bound: u64| if self.header.shape.is_some() { bound } else { 0 };
        let mut body = Body {
            indices: self.bounds.iter().map(|&bound| Indices::zeroed(extent(bound), 0)).collect::<Result<_>>()?,
            numbers: Vec::new(),
            entries: 0,
            ranges: vec![(u64::MAX, 0); self.bounds.len()],
            last_line: first_line - 1,
        };
        body.reserve(expected, self.header.parts)?;
        let reader = Mutex::new((lines, 0, false));
        let collector = Mutex::new((Ok(body), 0, BTreeMap::new(), Vec::new()));
        (0..rayon::current_num_threads()).into_par_iter().for_each(|_| {
            let (mut block, mut piece) = (Vec::new(), Piece::default());
            loop {
                let mut reader = reader.lock().unwrap_or_else(PoisonError::into_inner);
                let (lines, next, ended) = &mut *reader;
                if *ended {
                    return;
                }
                let (number, read) = (*next, lines.next_block(&mut block));
                (*next, *ended) = (number + 1, read.is_err() || block.is_empty());
                drop(reader);
                self.parse_block(&block, number % share.count == share.index, &mut piece);
                piece.fault = piece.fault.or(read.err());

                let mut collector = collector.lock().unwrap_or_else(PoisonError::into_inner);
                let (body, next, waiting, spare) = &mut *collector;
                waiting.insert(number, piece);
                while let Some(mut ready) = waiting.remove(next) {
                    if let Ok(collected) = body
                        && let Err(fault) = collected.append(&mut ready, self.header)
                    {
                        *body = Err(fault);
                    }
                    spare.push(ready);
                    *next += 1;
                }
                if body.is_err() {
                    return;
                }
                piece = spare.pop().unwrap_or_default();
            }
        });
        collector.into_inner().unwrap_or_else(PoisonError::into_inner).0
    }

    fn parse_block(&self, mut text: &[u8], wanted: bool, piece: &mut Piece) {
        piece.indices.resize(self.bounds.len(), Vec::new());
        piece.indices.iter_mut().for_each(Vec::clear);
        piece.numbers.clear();
        (piece.entries, piece.lines, piece.fault) = (0, 0, None);
        if !wanted {
            piece.lines = memchr::memchr_iter(self.newline, text).count() as u64;
            return;
        }
        while !text.is_empty() {
            if let Some(rest) = self.plain_line(text, piece) {
                (text, piece.entries) = (rest, piece.entries + 1);
            } else {
                let line;
                (line, text) = text.split_at(memchr::memchr(self.newline, text).map_or(text.len(), |end| end + 1));
                piece.indices.iter_mut().for_each(|indices| indices.truncate(piece.entries as usize));
                piece.numbers.truncate(piece.entries as usize * self.header.parts);
                if !matches!(line.trim_ascii_start(), [] | [b'#' | b'%', ..] | [b'/', b'/', ..])
                    && let Err(cause) = self.any_line(&String::from_utf8_lossy(line), piece)
                {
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
        let mut rest = after_blanks(text);
        let mut fields_left = self.bounds.len() + self.header.parts;
        let mut after_field = |rest: &'t [u8]| {
            fields_left -= 1;
            match rest {
                _ if fields_left == 0 => Some(rest),
                [first, rest @ ..]
                    if *first == self.header.delimiter || (*first == b'\t' && self.header.delimiter == b' ') =>
                {
                    Some(after_blanks(rest))
                }
                _ => None,
            }
        };
        for (indices, &bound) in piece.indices.iter_mut().zip(&self.bounds) {
            let (index, len) = digits(rest)?;
            indices.push(index.checked_sub(self.base).filter(|&index| index < bound)?);
            rest = after_field(&rest[len..])?;
        }
        for _ in 0..self.header.parts {
            let (number, len) = if self.integers {
                let sign = usize::from(rest.first() == Some(&b'-'));
                let (magnitude, len) = digits(&rest[sign..])?;
                (f64::from_bits(if sign == 1 { magnitude.wrapping_neg() } else { magnitude }), sign + len)
            } else {
                fast_float2::parse_partial(rest).ok().filter(|(number, _): &(f64, _)| number.is_finite())?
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

    fn any_line(&self, line: &str, piece: &mut Piece) -> Result<(), String> {
        let (fields, order, parts) = (fields::split(line), self.bounds.len(), self.header.parts);
        let is_dense = self.header.layout != Layout::Entries;
        if fields.is_empty() {
            return Ok(());
        } else if if is_dense { fields.len() % parts != 0 } else { fields.len() != order + parts } {
            let value = ["no value", "a value", "a real and an imaginary part"][parts];
            return Err(format!("expected {order} indices and {value}, but found {} fields", fields.len()));
        } else if fields.len() > 1
            && fields::delimiter(line) == ','
            && (self.header.delimiter != b',' || (is_dense && parts == 1 && fields.len() == 2))
        {
            return Err(
                "a comma here may be a decimal one: write a decimal point, and separate all fields alike".into()
            );
        }
        for (mode, field) in fields[..order].iter().enumerate() {
            let index = fields::natural(field, "an index")?;
            let shifted = index
                .checked_sub(self.base)
                .ok_or("indices count from 1 here, but one is 0; if they count from 0, say --index-base 0")?;
            if shifted >= self.bounds[mode] {
                let extent = self.header.shape.as_ref().map_or(u64::MAX, |shape| shape[mode]);
                return Err(format!("index {index} is outside mode {}, whose extent is {extent}", mode + 1));
            }
            piece.indices[mode].push(shifted);
        }
        for field in &fields[order..] {
            piece.numbers.push(if self.integers {
                f64::from_bits(fields::integer(field)? as u64)
            } else {
                fields::real(field)?
            });
        }
        piece.entries += if is_dense { (fields.len() / parts) as u64 } else { 1 };
        Ok(())
    }
}

#[inline(always)]
fn after_blanks(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] = text {
        text = rest;
    }
    text
}

/// A number of at most 18 digits at the start of a text, and its length.
#[inline(always)]
fn digits(text: &[u8]) -> Option<(u64, usize)> {
    // Up to seven digits are converted at once, with no branch on how many there are.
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
    (1..=18)
        .contains(&len)
        .then(|| (text[..len].iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')), len))
}

impl Body {
    fn reserve(&mut self, entries: usize, parts: usize) -> Result<()> {
        memory::reserve(&mut self.numbers, entries * parts)?;
        self.indices
            .iter_mut()
            .try_for_each(|indices| each_width!(Indices, indices, indices => memory::reserve(indices, entries)))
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
                || new.iter().fold(*range, |(least, most), &index| (least.min(index), most.max(index))),
            );
            if Indices::width_for(range.1 + 1) > all.width() {
                *all = all.resized(range.1 + 1, 0)?;
            }
        }
        self.reserve(piece.entries as usize, header.parts)?;
        for (all, new) in self.indices.iter_mut().zip(&piece.indices) {
            each_width!(Indices, all, all => extend_narrowed(all, new));
        }
        self.numbers.extend_from_slice(&piece.numbers);
        self.entries += piece.entries;
        Ok(())
    }
}

fn extend_narrowed<I: Index>(all: &mut Vec<I>, new: &[u64]) {
    all.extend(new.iter().map(|&index| I::narrowed(index)));
}
