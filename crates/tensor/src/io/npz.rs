//! `.npz` archives: SciPy's sparse arrays in any of their formats, pydata/sparse's, or a single dense array.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::RangeInclusive;

use goalc_base::ErrorKind;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::pieces::Nonzeros;
use super::source::{DEFLATE_RATIO, ensure_within};
use super::{Fault, Reading, npy};
use crate::storage::assembly::validate::narrowed;
use crate::storage::element::{Scalar, Values, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::volume;
use crate::storage::memory;
use crate::storage::ordering::groups;
use crate::storage::tensor::MOST_MODES;
use crate::{DType, Entries, Tensor};

/// The names of an archive's members that a message lists.
const MOST_NAMES_SHOWN: usize = 20;
/// In bytes. The name of a format has at most four letters, of four bytes each.
const LONGEST_FORMAT_NAME: u64 = 64;
/// A member that may have this many bytes gets ZIP64's fields. It is far below 4 GiB, as the size is only estimated.
const LARGE_MEMBER_BYTES: u64 = 1 << 26;

/// Whether a file that starts with these bytes is a zip archive.
pub fn is_zip(head: &[u8]) -> bool {
    head.starts_with(b"PK") && head.get(2).is_some_and(u8::is_ascii_control)
}

struct Archive {
    zip: ZipArchive<File>,
    file_bytes: u64,
}

impl Archive {
    fn has(&self, name: &str) -> bool {
        self.zip.index_for_name(&format!("{name}.npy")).is_some()
    }

    fn member<R>(&mut self, name: &str, read: impl FnOnce(npy::Header, &mut dyn Read) -> Reading<R>) -> Reading<R> {
        let within = || {
            let mut member = self.zip.by_name(&format!("{name}.npy")).map_err(Fault::whole)?;
            let header = npy::Header::read(&mut member)?;
            let most = member.size().min(member.compressed_size().min(self.file_bytes).saturating_mul(DEFLATE_RATIO));
            ensure_within(header.claimed_bytes(), most)?;
            read(header, &mut member)
        };
        within().map_err(|fault| match fault {
            Fault::Whole(cause) => Fault::Whole(format!("array `{name}`: {cause}")),
            other => other,
        })
    }

    /// An array whose size the others imply, so that none is decompressed only to be found too large.
    fn array(&mut self, name: &str, sizes: RangeInclusive<u64>) -> Reading<Tensor> {
        self.member(name, |header, bytes| {
            let size = volume(&header.shape) as u64;
            if !sizes.contains(&size) {
                let (side, bound) =
                    if size < *sizes.start() { ("least", sizes.start()) } else { ("most", sizes.end()) };
                return Err(Fault::whole(format!("it has {size} elements, and must have at {side} {bound}")));
            }
            let values = header.values(bytes, size)?;
            // The checksum is verified at the end.
            if bytes.read(&mut [0])? > 0 {
                return Err(Fault::whole("it is longer than its header claims"));
            }
            Ok(Tensor::packed(header.shape, &header.layout, values))
        })
    }

    fn integers(&mut self, name: &str, sizes: RangeInclusive<u64>) -> Reading<Vec<i64>> {
        match self.array(name, sizes)? {
            array if array.dtype() == DType::I64 => Ok(array.to_dense()?),
            _ => Err(Fault::whole(format!("array `{name}` does not hold integers"))),
        }
    }

    /// The major and minor index of each of `count` entries or blocks, in a format that compresses up to `majors`.
    fn compressed(&mut self, count: u64, majors: u64) -> Reading<[Vec<i64>; 2]> {
        let minor = self.integers("indices", count..=count)?;
        let starts = self.integers("indptr", 1..=majors.saturating_add(1))?;
        // No tensor has as many entries as the start that stands for an impossible one.
        let starts = memory::collected(starts.iter().map(|&start| u32::try_from(start).unwrap_or(u32::MAX)))?;
        if starts.first() != Some(&0)
            || !starts.is_sorted()
            || starts.last().map(|&last| last as usize) != Some(minor.len())
        {
            return Err(Fault::whole("`indptr` does not rise from 0 to the length of `indices`"));
        }
        Ok([memory::collected(groups::range_of_each(&starts)?.into_iter().map(i64::from))?, minor])
    }

    /// The indices of pydata/sparse's GCXS: a CSR matrix whose rows number the positions in the compressed modes, and
    /// whose columns number those in the others, both with the last mode fastest.
    fn gcxs(&mut self, count: u64, shape: &[u64]) -> Reading<Vec<Vec<i64>>> {
        if shape.len() == 1 {
            return Ok(vec![self.integers("indices", count..=count)?]);
        }
        let axes = self.integers("compressed_axes", 1..=shape.len() as u64)?;
        let (row_modes, column_modes): (Vec<usize>, Vec<usize>) =
            (0..shape.len()).partition(|&mode| axes.contains(&(mode as i64)));
        if !row_modes.iter().map(|&mode| mode as i64).eq(axes) {
            return Err(Fault::whole("`compressed_axes` is not a rising list of modes"));
        }
        let row_count = row_modes.iter().fold(1, |rows, &mode| shape[mode].saturating_mul(rows));
        let [rows, columns] = self.compressed(count, row_count)?;
        let mut indices = vec![Vec::new(); shape.len()];
        for (mut positions, modes) in [(rows, row_modes), (columns, column_modes)] {
            let Some((&slowest, others)) = modes.split_first() else { continue };
            for &mode in others.iter().rev() {
                let extent = shape[mode].max(1) as i64;
                indices[mode] = memory::collected(positions.iter().map(|position| position % extent))?;
                positions.iter_mut().for_each(|position| *position /= extent);
            }
            // It is not reduced by its extent, so that a position outside the shape is refused.
            indices[slowest] = positions;
        }
        Ok(indices)
    }

    /// The contents of an archive that holds no sparse array.
    fn only_array(&mut self) -> Reading<Tensor> {
        let members: Vec<String> = self.zip.file_names().take(MOST_NAMES_SHOWN).map(str::to_owned).collect();
        let arrays: Vec<&str> = members.iter().filter_map(|name| name.strip_suffix(".npy")).collect();
        match arrays[..] {
            [only] if members.len() == 1 => self.array(only, 0..=u64::MAX),
            _ if members.iter().any(|name| name == "[Content_Types].xml" || name.starts_with("xl/")) => {
                Err(Fault::whole("it is an Office document such as an Excel workbook: save the sheet as CSV"))
            }
            _ if arrays.len() < members.len() => {
                Err(Fault::whole(format!("it is a zip archive of {members:?}: unpack it, and name the file inside")))
            }
            _ => Err(Fault::whole(format!("expected a sparse array or a single dense one, but found {arrays:?}"))),
        }
    }
}

pub fn read(file: File) -> Reading<Entries> {
    let file_bytes = file.metadata()?.len();
    let mut archive = Archive { zip: ZipArchive::new(file).map_err(Fault::whole)?, file_bytes };
    if !archive.has("data") || !archive.has("shape") {
        return Ok(archive.only_array()?.into());
    }
    if archive.has("fill_value") && archive.array("fill_value", 1..=1)?.nnz() > 0 {
        return Err(Fault::whole("its fill value is not zero"));
    }
    let shape: Vec<u64> = archive
        .integers("shape", 0..=MOST_MODES as u64)?
        .into_iter()
        .map(u64::try_from)
        .collect::<Result<_, _>>()
        .map_err(|_| Fault::whole("an extent is negative"))?;
    // Older releases of pydata/sparse name no format.
    let format = if archive.has("format") {
        archive
            .member("format", |_, bytes| Ok(io::read_to_string(bytes.take(LONGEST_FORMAT_NAME))?.replace('\0', "")))?
    } else if archive.has("compressed_axes") {
        "gcxs".into()
    } else {
        "coo".into()
    };
    let (is_boolean, stored) = archive.member("data", |header, _| Ok((header.is_boolean(), header.shape)))?;
    let longest = shape.iter().fold(1, |longest, &extent| extent.max(longest));
    let mut kept = None;
    let mut indices = match (&format[..], &stored[..], &shape[..]) {
        ("coo", [0], _) => vec![Vec::new(); shape.len()],
        ("coo", &[count], _) if archive.has("coords") => {
            let size = count.saturating_mul(shape.len() as u64);
            let all = archive.integers("coords", size..=size)?;
            all.chunks(count as usize).map(|mode| memory::joined(&[mode])).collect::<Result<_, _>>()?
        }
        ("coo", &[count], _) => vec![archive.integers("row", count..=count)?, archive.integers("col", count..=count)?],
        ("csr", &[count], _) => archive.compressed(count, longest)?.into(),
        ("csc", &[count], _) => archive.compressed(count, longest)?.into_iter().rev().collect(),
        ("gcxs", &[count], _) => archive.gcxs(count, &shape)?,
        ("bsr", &[count, height, width], _) => {
            memory::ensure_room("the indices", 16.0 * volume(&stored), None)?;
            let corners = archive.compressed(count, longest)?;
            let _claim = memory::claim_array::<[i64; 2]>(volume(&stored) as usize)?;
            blocks(corners, height as i64, width as i64)
        }
        ("dia", &[count, length], &[rows, columns]) => {
            let (indices, inside) = diagonals(&archive.integers("offsets", count..=count)?, length, [rows, columns])?;
            kept = Some(inside);
            indices
        }
        _ => return Err(Fault::whole(format!("the format {format:?} with data of shape {stored:?} is unknown"))),
    };
    let data = archive.array("data", 0..=u64::MAX)?;
    let values = with_type!(data.dtype(), T => {
        let all = data.to_dense::<T>()?;
        T::wrap(if let Some(kept) = &kept { memory::gathered(&all, kept)? } else { all })
    });
    // SciPy keeps a vector as a matrix of one row.
    if shape.len() == 1 && indices.len() == 2 {
        indices.remove(0);
    }
    let indices =
        narrowed(&shape, &indices.iter().map(Vec::as_slice).collect::<Vec<_>>(), values.len()).map_err(|error| {
            match error.kind() {
                ErrorKind::OutOfMemory => Fault::Other(error),
                _ => Fault::whole(error),
            }
        })?;
    let entries = Entries::from_list(shape, Coordinates::new(indices, values), true);
    if is_boolean { without_repeated_truths(entries) } else { Ok(entries) }
}

/// Duplicates of `True` add up to `True`, not to 2.
fn without_repeated_truths(entries: Entries) -> Reading<Entries> {
    let counts = entries.assemble()?;
    let list = counts.coordinates()?;
    let truths = memory::collected(i64::view(&list.values).iter().map(|&count| count.min(1)))?;
    Ok(Entries::from_list(counts.shape().to_vec(), list.with_values(Values::I64(truths)), true))
}

/// The indices of all elements of BSR's blocks, each of which lies row by row.
fn blocks([rows, columns]: [Vec<i64>; 2], height: i64, width: i64) -> Vec<Vec<i64>> {
    let spread = |blocks: &[i64], size: i64, within: &dyn Fn(i64) -> i64| {
        let of_block =
            |&block: &i64| (0..height * width).map(move |at| block.saturating_mul(size).saturating_add(within(at)));
        blocks.iter().flat_map(of_block).collect()
    };
    vec![spread(&rows, height, &|at| at / width), spread(&columns, width, &|at| at % width)]
}

/// The indices of the values that are not padding, and their places among all.
fn diagonals(offsets: &[i64], length: u64, [rows, columns]: [u64; 2]) -> Reading<(Vec<Vec<i64>>, Vec<u32>)> {
    let values = u32::try_from(offsets.len() as u64 * length);
    let values = values.map_err(|_| Fault::whole("its diagonals are past the limit of 2^32 - 1 values"))?;
    let column = |at: u32| (u64::from(at) % length) as i64;
    let row = |at: u32| column(at).saturating_sub(offsets[(u64::from(at) / length) as usize]);
    let kept = groups::select(values as usize, &|start, keep| {
        (start as u32..)
            .zip(keep)
            .for_each(|(at, keep)| *keep = (row(at) as u64) < rows && (column(at) as u64) < columns);
    })?;
    let rows = memory::collected(kept.iter().map(|&at| row(at)))?;
    let columns = memory::collected(kept.iter().map(|&at| column(at)))?;
    Ok((vec![rows, columns], kept))
}

/// Writes a COO array that both `scipy.sparse.load_npz` and pydata/sparse's `load_npz` read. The latter takes the
/// entries to be sorted, the last index fastest, so they must be.
pub fn write(out: &mut dyn Write, shape: &[u64], dtype: DType, nonzeros: &Nonzeros) -> io::Result<()> {
    let (mut archive, count) = (ZipWriter::new_stream(out), nonzeros.count());
    let width = if shape.iter().all(|&extent| extent <= i32::MAX as u64) { 4 } else { 8 };
    let mut member = |name: &str, type_name: &str, shape: &[u64], fill: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
        let options =
            SimpleFileOptions::default().compression_method(CompressionMethod::Deflated).compression_level(Some(1));
        let most_bytes = count * (16 + 8 * shape.len() as u64);
        archive.start_file(format!("{name}.npy"), options.large_file(most_bytes >= LARGE_MEMBER_BYTES))?;
        npy::write_header(&mut archive, type_name, shape)?;
        fill(&mut archive)
    };
    let write_modes = |out: &mut dyn Write, modes: std::ops::Range<usize>| {
        let mut out = io::BufWriter::with_capacity(1 << 16, out);
        for mode in modes {
            nonzeros.for_each(&mut |entries| {
                let indices = &entries.indices[mode];
                (0..indices.len()).try_for_each(|entry| out.write_all(&indices.get(entry).to_le_bytes()[..width]))
            })?;
        }
        out.flush()
    };
    let index_type = format!("<i{width}");
    // pydata/sparse reads only `coords`, and older releases of SciPy read only these two.
    if shape.len() == 2 {
        member("row", &index_type, &[count], &|out| write_modes(out, 0..1))?;
        member("col", &index_type, &[count], &|out| write_modes(out, 1..2))?;
    }
    member("coords", &index_type, &[shape.len() as u64, count], &|out| write_modes(out, 0..shape.len()))?;
    member("fill_value", &npy::type_name(dtype), &[], &|out| out.write_all(&vec![0; dtype.size()]))?;
    // pydata/sparse needs a string, which NumPy keeps as UTF-32, and not bytes.
    member("format", "<U3", &[], &|out| out.write_all(b"c\0\0\0o\0\0\0o\0\0\0"))?;
    member("_is_array", "|b1", &[], &|out| out.write_all(&[1]))?;
    member("shape", "<i8", &[shape.len() as u64], &|out| {
        shape.iter().try_for_each(|extent| out.write_all(&extent.to_le_bytes()))
    })?;
    member("data", &npy::type_name(dtype), &[count], &|out| {
        nonzeros.for_each(&mut |entries| out.write_all(entries.values.as_bytes()))
    })?;
    archive.finish().map(drop).map_err(io::Error::from)
}
