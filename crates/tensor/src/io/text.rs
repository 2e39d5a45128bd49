//! Reads a text file, or one share of it, and settles what only all of its entries together can tell.

use std::io::{BufRead, Read};
use std::path::Path;

use goalc_base::Result;
use num_complex::Complex64;

use super::body::{Body, MOST_MISCOUNTED, Parser};
use super::header::{Base, Header, Layout, Symmetry};
use super::lines::Lines;
use super::source::Source;
use super::{Fault, Reading, Share};
use crate::storage::element::{Scalar, Values, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::{self, row_major};
use crate::storage::forms::indices::{Index, Indices, each_width};
use crate::storage::memory;
use crate::{Entries, Tensor};

/// The bytes of a number with all its digits, and some blanks.
const LONGEST_NUMBER: f64 = 32.0;

/// What the shares of a file must tell each other.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Tally {
    entries: u64,
    ranges: Vec<(u64, u64)>,
}

impl Tally {
    pub fn merge(self, other: Self) -> Self {
        let ranges = self.ranges.iter().zip(other.ranges).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))).collect();
        Self { entries: self.entries + other.entries, ranges }
    }
}

pub struct Text {
    header: Header,
    body: Body,
    integers: bool,
    share: Share,
}

impl Text {
    /// A dense file cannot be cut, so its first share is all of it.
    pub(super) fn read(
        path: &Path,
        source: Source,
        index_base: Option<u64>,
        integers: bool,
        share: Share,
    ) -> Reading<Self> {
        let mut lines = Lines::new(source)?;
        let mut header = Header::read(&mut lines, super::extension(path).0 == "mtx")?;
        header.base = match (header.base, index_base) {
            // The option is for the files that do not say, and may come with others that do.
            (Base::Stated(1), Some(0)) => Base::Detected,
            (Base::Detected | Base::DetectedByMode, Some(base)) => Base::Stated(base),
            (base, _) => base,
        };
        Self::parse(path, lines, header, integers, share)
    }

    fn parse(path: &Path, mut lines: Lines, header: Header, integers: bool, share: Share) -> Reading<Self> {
        let integers = integers && header.parts == 1;
        let (first_line, start) = lines.place();
        let length = lines.source.seekable.as_ref().map(|(_, length)| length.saturating_sub(start));
        let (fields, entry_bytes) = match header.layout {
            Layout::Entries => (header.order + header.parts, header.order + 8 * header.parts.max(1)),
            _ => (header.parts, 8 * header.parts),
        };
        let claimed = header.count.unwrap_or(0);
        // Each field takes two bytes.
        let most = lines.source.most_bytes.map(|bytes| bytes / (2 * fields.max(1)) as u64);
        if let Some(most) = most.filter(|&most| claimed > most.saturating_add(MOST_MISCOUNTED)) {
            let cause = format!("the header promises {claimed} entries, but the file can hold {most}: it is truncated");
            return Err(Fault::At(first_line - 1, cause));
        } else if header.layout != Layout::Entries {
            memory::ensure_room("the tensor", claimed as f64 * entry_bytes as f64, None)?;
            lines.source.allow(claimed as f64 * fields as f64 * LONGEST_NUMBER);
        }
        let expected = claimed.min(most.unwrap_or(0)) / share.count as u64;
        let expected =
            expected.min(memory::room_for(expected as f64 * entry_bytes as f64, None) / (8 * entry_bytes) as u64);

        let (mut blocks, mut range_start) = (share, None);
        if header.layout != Layout::Entries && share.index > 0 {
            blocks = Share { index: 1, count: 1 };
        } else if header.layout != Layout::Entries {
            blocks = Share::WHOLE;
        } else if let Some(length) = length.filter(|_| share != Share::WHOLE) {
            let range = share.of(length);
            lines.restrict(start + range.start..start + range.end)?;
            (blocks, range_start) = (Share::WHOLE, Some(lines.place().1));
        }
        let newline = lines.newline;
        let first_line = if range_start.is_some() { 1 } else { first_line };
        match (
            Parser::new(&header, integers, newline).parse(&mut lines, blocks, first_line, expected as usize),
            range_start,
        ) {
            (Err(Fault::At(line, cause)), Some(start)) => {
                Err(Fault::At(line + lines_before(path, start, newline)?, cause))
            }
            (body, _) => Ok(Self { body: body?, header, integers, share }),
        }
    }

    pub fn tally(&self) -> Tally {
        Tally { entries: self.body.entries, ranges: self.body.ranges.clone() }
    }

    /// The entries of this share, given the tally of all.
    pub(super) fn finish(self, path: &Path, all: &Tally) -> Reading<Entries> {
        let Self { header, body, integers, share } = self;
        if let Some(count) = header.count.filter(|&count| count != all.entries) {
            let line = if share == Share::WHOLE { body.last_line } else { lines_before(path, u64::MAX, b'\n')? };
            let verdict = if all.entries < count { ": it is truncated" } else { "" };
            return Err(Fault::At(
                line,
                format!("the header promises {count} entries, but the file ends after {}{verdict}", all.entries),
            ));
        }
        let values = values(body.numbers, body.entries as usize, header.parts, integers)?;
        if header.layout != Layout::Entries {
            let shape = header.shape.as_deref().unwrap_or_default();
            return Ok(if share.index > 0 {
                Tensor::zeros(shape, values.dtype())
            } else {
                unfold(&header, shape, values)?
            }
            .into());
        }
        let zeros: Vec<bool> = all.ranges.iter().map(|range| range.0 == 0).collect();
        let shift = |mode: usize| match header.base {
            Base::Stated(_) => 0,
            Base::Detected => u64::from(!zeros.contains(&true)),
            Base::DetectedByMode => u64::from(!zeros[mode]),
        };
        let needed: Vec<u64> = (0..header.order)
            .map(|mode| if all.entries == 0 { 0 } else { all.ranges[mode].1 + 1 - shift(mode) })
            .collect();
        let shape = header.shape.clone().unwrap_or(needed.clone());
        if needed.iter().zip(&shape).any(|(needed, extent)| needed > extent) {
            return Err(blame_base(path, header, integers));
        }
        if header.base == Base::DetectedByMode && zeros.contains(&true) && zeros.contains(&false) && share.index == 0 {
            tracing::warn!(
                "in {}, only the modes that have an index 0 are taken to count from 0: --index-base 0 makes all do so",
                path.display()
            );
        }
        let indices =
            body.indices.into_iter().enumerate().map(|(mode, indices)| shifted(indices, shape[mode], shift(mode)));
        let list = Coordinates::new(indices.collect::<Result<_>>()?, values);
        Ok(Entries::from_list(shape.clone(), mirrored(list, &shape, header.symmetry)?, header.shape.is_some()))
    }
}

fn lines_before(path: &Path, position: u64, newline: u8) -> Reading<u64> {
    let (mut bytes, mut lines) = (Source::open(path)?.bytes.take(position), 0);
    while let block @ [_, ..] = bytes.fill_buf()? {
        let len = block.len();
        lines += memchr::memchr_iter(newline, block).count() as u64;
        bytes.consume(len);
    }
    Ok(lines)
}

/// Finds the line to name when a file has both an index 0 and one equal to its extent.
fn blame_base(path: &Path, header: Header, integers: bool) -> Fault {
    const CAUSE: &str = "the file has an index 0, and so counts from 0";
    let again = || {
        let mut lines = Lines::new(Source::open(path)?)?;
        Header::read(&mut lines, false)?;
        Text::parse(path, lines, Header { base: Base::Stated(0), ..header }, integers, Share::WHOLE)
    };
    match path.is_file().then(again) {
        Some(Err(Fault::At(line, cause))) => Fault::At(line, format!("{cause}; {CAUSE}")),
        _ => Fault::whole(format!("an index equals its mode's extent, but {CAUSE}")),
    }
}

fn values(mut numbers: Vec<f64>, entries: usize, parts: usize, integers: bool) -> Result<Values> {
    numbers.shrink_to_fit();
    Ok(match parts {
        0 => Values::F64(memory::filled(entries, |_, ones| ones.fill(1.0))?),
        1 if integers => Values::I64(bytemuck::cast_vec(numbers)),
        1 => Values::F64(numbers),
        _ => Values::C128(bytemuck::cast_vec::<f64, Complex64>(numbers)),
    })
}

fn shifted(mut indices: Indices, extent: u64, shift: u64) -> Result<Indices> {
    if indices.width() != Indices::width_for(extent) {
        return indices.resized(extent, shift.wrapping_neg());
    }
    indices.truncate(indices.len());
    if shift > 0 {
        each_width!(Indices, &mut indices, indices => memory::for_chunks(indices, &|_, chunk| {
            chunk.iter_mut().for_each(|index| *index = Index::narrowed(index.wide() - shift));
        }));
    }
    Ok(indices)
}

fn mirror_image<T: Scalar>(value: T, symmetry: Symmetry) -> T {
    match symmetry {
        Symmetry::Skew => value.negated(),
        Symmetry::Hermitian if T::DTYPE.is_complex() => T::from_complex(value.to_complex().conj()),
        _ => value,
    }
}

/// Adds the other triangle. The diagonal stays once, as written.
fn mirrored(list: Coordinates, shape: &[u64], symmetry: Symmetry) -> Result<Coordinates> {
    if symmetry == Symmetry::General {
        return Ok(list);
    }
    let other = list.with_modes(&[1, 0]).filtered(&|start, keep| {
        (start..).zip(keep).for_each(|(entry, keep)| *keep = list.indices[0].get(entry) != list.indices[1].get(entry));
    })?;
    let images = with_type!(other.values.dtype(), T => {
        T::wrap(T::view(&other.values).iter().map(|&value| mirror_image(value, symmetry)).collect())
    });
    Coordinates::joined(shape, &[(&list, &[0, 0]), (&other.with_values(images), &[0, 0])])
}

/// The dense tensor that a list of values stands for: all of it, or the lower triangle column by column.
fn unfold(header: &Header, shape: &[u64], values: Values) -> Result<Tensor> {
    let mut layout = row_major(shape.len());
    if header.layout == Layout::FirstIndexFastest {
        layout.reverse();
    }
    if header.symmetry == Symmetry::General {
        return Ok(Tensor::packed(shape.to_vec(), &layout, values));
    }
    let (n, below) = (shape[0] as usize, usize::from(header.symmetry == Symmetry::Skew));
    with_type!(values.dtype(), T => {
        let mut square = dense::allocate::<T>(shape, None)?;
        let places = (0..n).flat_map(|column| (column + below..n).map(move |row| (row, column)));
        for ((row, column), &value) in places.zip(T::view(&values)) {
            square[row * n + column] = mirror_image(value, header.symmetry);
            square[column * n + row] = value;
        }
        Ok(Tensor::packed(shape.to_vec(), &layout, T::wrap(square)))
    })
}
