//! Reads a text file, or one share of it, and settles what only all of its entries together can tell.

use std::io::{BufRead, Read};
use std::path::Path;

use goalc_base::{Error, Result};
use num_complex::Complex64;

use super::ambiguity::ensure_unambiguous;
use super::body::{Body, LargeInteger, MOST_MISCOUNTED, Parser};
use super::header::{Base, Header, Layout, Symmetry};
use super::lines::Lines;
use super::options::ReadOptions;
use super::source::Source;
use super::tally::Tally;
use super::{Fault, Reading, Share, dialect};
use crate::storage::element::{Scalar, Values, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::{self, row_major};
use crate::storage::forms::indices::{Index, Indices, each_width};
use crate::storage::memory;
use crate::{Entries, Tensor};

/// The bytes of a number with all its digits, and some blanks.
const LONGEST_NUMBER: f64 = 32.0;

/// One share of a text file, parsed.
pub struct Text {
    header: Header,
    body: Body,
    options: ReadOptions,
    /// Whether the body's numbers are the bits of integers.
    integers: bool,
    share: Share,
}

impl Text {
    /// A dense file cannot be cut, so its first share is all of it.
    pub(super) fn read(path: &Path, source: Source, options: &ReadOptions, share: Share) -> Reading<Self> {
        let mut lines = Lines::new(source)?;
        let (ending, _) = super::extension(path);
        let mut header = dialect::read_header(&mut lines, &ending, options.read_as)?;
        if !header.is_dense() {
            header.base = chosen_base(&header, &options.index_bases)?;
        }
        let first_line = lines.next_number();
        let expected = expected_entries(&lines, &header, share)?;

        // An ordinary file is cut by bytes. Of a stream, each share reads all blocks and parses some.
        let mut blocks = share;
        let mut range_start = None;
        if header.is_dense() {
            const NO_BLOCKS: Share = Share { index: 1, count: 1 };
            blocks = if share.index == 0 { Share::WHOLE } else { NO_BLOCKS };
        } else if let Some((_, length)) = lines.source.seekable.as_ref().filter(|_| share != Share::WHOLE) {
            let start = lines.next_position();
            let range = share.of(length.saturating_sub(start));
            lines.restrict(start + range.start..start + range.end)?;
            blocks = Share::WHOLE;
            range_start = Some(lines.next_position());
        }

        // The lines before a range are counted only if a message needs them.
        let first_line = if range_start.is_some() { 1 } else { first_line };
        let parser = Parser::new(&header, options.dtype, lines.newline);
        let body = match (parser.parse(&mut lines, blocks, first_line, expected), range_start) {
            (Err(Fault::At(line, cause)), Some(start)) => {
                return Err(Fault::At(line + lines_before(path, start, lines.newline)?, cause));
            }
            (body, _) => body?,
        };
        let integers = parser.integers;
        Ok(Self { header, body, options: options.clone(), integers, share })
    }

    pub fn tally(&self) -> Tally {
        let could_be_table = self.header.other_readings.table;
        Tally {
            entries: self.body.entries,
            ranges: self.body.ranges.clone(),
            has_fraction: could_be_table && !self.integers && self.body.numbers.iter().any(|x| x.fract() != 0.0),
            large_integer: self.body.large_integers.first().map(|integer| integer.value),
        }
    }

    /// The entries of this share, given the tally of all.
    pub(super) fn finish(self, path: &Path, all: &Tally) -> Reading<Entries> {
        let Self { header, body, options, integers, share } = self;
        if let Some(count) = header.count.filter(|&count| count != all.entries) {
            let line = if share == Share::WHOLE { body.last_line } else { lines_before(path, u64::MAX, b'\n')? };
            let verdict = if all.entries < count { ": it is truncated" } else { "" };
            return Err(Fault::At(
                line,
                format!("the header promises {count} entries, but the file ends after {}{verdict}", all.entries),
            ));
        }
        ensure_unambiguous(&header, all)?;
        let values = match all.large_integer {
            Some(example) => exact_integers(body.numbers, &body.large_integers, example)?,
            None => values(body.numbers, body.entries as usize, header.parts, integers)?,
        };
        if header.is_dense() {
            let shape = dense_shape(&header, all.entries);
            let tensor = match share.index {
                0 => unfold(&header, &shape, values)?,
                _ => Tensor::zeros(&shape, values.dtype()),
            };
            return Ok(tensor.into());
        }

        // A stated base has been taken off already.
        let is_detected = matches!(header.base, Base::Detected | Base::DetectedIfModesAgree);
        let shift = u64::from(is_detected && all.ranges.iter().all(|range| range.least > 0));
        let mut needed: Vec<u64> =
            all.ranges.iter().map(|range| if all.entries == 0 { 0 } else { range.largest + 1 - shift }).collect();
        if header.is_graph {
            needed = vec![needed[0].max(needed[1]); 2];
        }
        let shape = header.shape.clone().unwrap_or(needed.clone());
        if needed.iter().zip(&shape).any(|(needed, extent)| needed > extent) {
            return Err(locate_base_conflict(path, &options));
        }
        let indices = body.indices.into_iter().zip(&shape).map(|(indices, &extent)| shifted(indices, extent, shift));
        let list = Coordinates::new(indices.collect::<Result<_>>()?, values);
        Ok(Entries::from_list(shape.clone(), mirrored(list, &shape, header.symmetry)?, header.shape.is_some()))
    }
}

/// The base of a file's indices, given those that the caller names.
fn chosen_base(header: &Header, given: &[u64]) -> Reading<Base> {
    Ok(match (&header.base, given) {
        // The option is for the files that do not say, and may come with others that do.
        (Base::Stated(1), [0, rest @ ..]) if !rest.contains(&1) => Base::Detected,
        (Base::Stated(_), _) | (_, []) => header.base.clone(),
        (_, &[base]) => Base::Stated(base),
        _ if given.len() == header.order => Base::StatedByMode(given.to_vec()),
        _ => {
            let cause = format!("{} index bases are given for a tensor of order {}", given.len(), header.order);
            return Err(Error::usage(cause).into());
        }
    })
}

/// The entries of a share to reserve memory for. Refuses a header that promises more than the file or memory can hold.
fn expected_entries(lines: &Lines, header: &Header, share: Share) -> Reading<usize> {
    let indices = if header.is_dense() { 0 } else { header.order };
    let fields = indices + header.parts;
    // An index takes at least one byte.
    let entry_bytes = indices + size_of::<f64>() * header.parts.max(1);
    let claimed = header.count.unwrap_or(0);
    // Each field takes two bytes of the file.
    let most = lines.source.most_bytes.map(|bytes| bytes / (2 * fields.max(1)) as u64);
    if let Some(most) = most.filter(|&most| claimed > most.saturating_add(MOST_MISCOUNTED)) {
        let cause = format!("the header promises {claimed} entries, but the file can hold {most}: it is truncated");
        return Err(Fault::At(lines.next_number() - 1, cause));
    } else if header.is_dense() {
        memory::ensure_room("the tensor", claimed as f64 * entry_bytes as f64, None)?;
        lines.source.allow(claimed as f64 * fields as f64 * LONGEST_NUMBER);
    }
    let expected = claimed.min(most.unwrap_or(0)) / share.count as u64;
    let room = memory::room_for(expected as f64 * entry_bytes as f64, None);
    Ok(expected.min(room / (8 * entry_bytes) as u64) as usize)
}

/// The shape that the header states, or else that of a table of so many lines.
fn dense_shape(header: &Header, lines: u64) -> Vec<u64> {
    match (header.table_width, header.layout) {
        (None, _) => header.shape.clone().unwrap_or_default(),
        (Some(1), _) => vec![lines],
        (Some(width), Layout::FirstIndexFastest) => vec![width as u64, lines],
        (Some(width), _) => vec![lines, width as u64],
    }
}

/// The lines that end before a byte of a file.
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
fn locate_base_conflict(path: &Path, options: &ReadOptions) -> Fault {
    const CAUSE: &str = "the file has an index 0, and so counts from 0";
    let again = || {
        let mut lines = Lines::new(Source::open(path)?)?;
        let header = Header { base: Base::Stated(0), ..dialect::read_header(&mut lines, "", options.read_as)? };
        let first_line = lines.next_number();
        Parser::new(&header, options.dtype, lines.newline).parse(&mut lines, Share::WHOLE, first_line, 0)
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

/// The values of a file that has an integer which `f64` would round, such as `example`.
fn exact_integers(numbers: Vec<f64>, large: &[LargeInteger], example: i64) -> Reading<Values> {
    let mut integers: Vec<i64> = bytemuck::cast_vec(numbers);
    let mut large = large.iter().peekable();
    for (position, slot) in integers.iter_mut().enumerate() {
        let number = f64::from_bits(*slot as u64);
        if let Some(exact) = large.next_if(|integer| integer.position == position) {
            *slot = exact.value;
        } else if number.fract() == 0.0 && i64::try_from(number as i128).is_ok() {
            *slot = number as i64;
        } else {
            return Err(Fault::whole(format!(
                "f64 would round the integer {example}, and i64 cannot hold {number:?}: \
                 if the integer may be rounded, write it with a decimal point"
            )));
        }
    }
    Ok(Values::I64(integers))
}

/// The indices less `shift`, at the width of their extent.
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
        T::wrap(memory::collected(T::view(&other.values).iter().map(|&value| mirror_image(value, symmetry)))?)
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
