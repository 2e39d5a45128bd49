//! `.npz` archives: SciPy's sparse arrays in any of their formats, pydata/sparse's, or a single dense array.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::RangeInclusive;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::source::{DEFLATE_RATIO, ensure_within};
use super::{Fault, Reading, npy};
use crate::storage::assembly::entries::narrowed;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::volume;
use crate::storage::memory;
use crate::storage::ordering::groups;
use crate::storage::tensor::MOST_MODES;
use crate::{Entries, Tensor};

pub const MAGIC: &[u8] = b"PK";

/// An archive, and the length of its file.
struct Archive(ZipArchive<File>, u64);

impl Archive {
    fn has(&self, name: &str) -> bool {
        self.0.index_for_name(&format!("{name}.npy")).is_some()
    }

    fn member<R>(&mut self, name: &str, read: impl FnOnce(npy::Header, &mut dyn Read) -> Reading<R>) -> Reading<R> {
        let within = || {
            let mut member = self.0.by_name(&format!("{name}.npy")).map_err(Fault::whole)?;
            let header = npy::Header::read(&mut member)?;
            let most = member.size().min(member.compressed_size().min(self.1).saturating_mul(DEFLATE_RATIO));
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
            array if array.dtype() == crate::DType::I64 => Ok(array.to_dense()?),
            _ => Err(Fault::whole(format!("array `{name}` does not hold integers"))),
        }
    }

    /// The major and minor index of each entry or block of a compressed format.
    fn compressed(&mut self, count: u64, shape: &[u64]) -> Reading<[Vec<i64>; 2]> {
        let longest = shape.iter().fold(1, |longest, &extent| extent.max(longest));
        let (minor, starts) = (self.integers("indices", count..=count)?, self.integers("indptr", 1..=longest + 1)?);
        let starts: Vec<u32> = starts.into_iter().map(u32::try_from).collect::<Result<_, _>>().unwrap_or_default();
        if starts.first() != Some(&0)
            || !starts.is_sorted()
            || starts.last().map(|&last| last as usize) != Some(minor.len())
        {
            return Err(Fault::whole("`indptr` does not rise from 0 to the length of `indices`"));
        }
        Ok([groups::owners(&starts)?.into_iter().map(i64::from).collect(), minor])
    }
}

pub fn read(file: File) -> Reading<Entries> {
    let length = file.metadata()?.len();
    let mut archive = Archive(ZipArchive::new(file).map_err(Fault::whole)?, length);
    if !archive.has("data") || !archive.has("shape") {
        let names: Vec<String> =
            archive.0.file_names().take(20).map(|name| name.trim_end_matches(".npy").into()).collect();
        return match &names[..] {
            [only] => Ok(archive.array(only, 0..=u64::MAX)?.into()),
            _ => Err(Fault::whole(format!("expected a sparse array or a single dense one, but found {names:?}"))),
        };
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
    let format = match archive.has("format") {
        true => archive.member("format", |_, bytes| Ok(io::read_to_string(bytes.take(64))?.replace('\0', "")))?,
        false => "coo".into(),
    };
    let stored = archive.member("data", |header, _| Ok(header.shape))?;
    let mut kept = None;
    let mut indices = match (&format[..], &stored[..], &shape[..]) {
        ("coo", [0], _) => vec![Vec::new(); shape.len()],
        ("coo", &[count], _) if archive.has("coords") => {
            let size = count.saturating_mul(shape.len() as u64);
            archive.integers("coords", size..=size)?.chunks(count as usize).map(<[i64]>::to_vec).collect()
        }
        ("coo", &[count], _) => vec![archive.integers("row", count..=count)?, archive.integers("col", count..=count)?],
        ("csr", &[count], _) => archive.compressed(count, &shape)?.into(),
        ("csc", &[count], _) => archive.compressed(count, &shape)?.into_iter().rev().collect(),
        ("bsr", &[count, height, width], _) => {
            memory::ensure_room("the indices", 16.0 * volume(&stored), None)?;
            blocks(archive.compressed(count, &shape)?, height as i64, width as i64)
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
        narrowed(&shape, &indices.iter().map(Vec::as_slice).collect::<Vec<_>>(), values.len()).map_err(Fault::whole)?;
    Ok(Entries::from_list(shape, Coordinates::new(indices, values), true))
}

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
    Ok((vec![kept.iter().map(|&at| row(at)).collect(), kept.iter().map(|&at| column(at)).collect()], kept))
}

/// Writes what `scipy.sparse.load_npz` reads as a COO array, and `sparse.load_npz` too unless it is a matrix.
pub fn write(out: &mut dyn Write, shape: &[u64], entries: &Coordinates) -> io::Result<()> {
    let (mut archive, count) = (ZipWriter::new_stream(out), entries.len() as u64);
    let dtype = entries.values.dtype();
    let width = if shape.iter().all(|&extent| extent <= i32::MAX as u64) { 4 } else { 8 };
    let mut member = |name: &str, type_name: &str, shape: &[u64], fill: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
        let options =
            SimpleFileOptions::default().compression_method(CompressionMethod::Deflated).compression_level(Some(1));
        archive
            .start_file(format!("{name}.npy"), options.large_file(count * (16 + 8 * shape.len() as u64) >= 1 << 26))?;
        npy::write_header(&mut archive, type_name, shape)?;
        fill(&mut archive)
    };
    let write_modes = |out: &mut dyn Write, modes: std::ops::Range<usize>| {
        let mut out = io::BufWriter::with_capacity(1 << 16, out);
        for indices in &entries.indices[modes] {
            (0..indices.len()).try_for_each(|entry| out.write_all(&indices.get(entry).to_le_bytes()[..width]))?;
        }
        out.flush()
    };
    let index_type = format!("<i{width}");
    if shape.len() == 2 {
        member("row", &index_type, &[count], &|out| write_modes(out, 0..1))?;
        member("col", &index_type, &[count], &|out| write_modes(out, 1..2))?;
    } else {
        member("coords", &index_type, &[shape.len() as u64, count], &|out| write_modes(out, 0..shape.len()))?;
        member("fill_value", &npy::type_name(dtype), &[], &|out| out.write_all(&vec![0; dtype.size()]))?;
    }
    member("format", "|S3", &[], &|out| out.write_all(b"coo"))?;
    member("_is_array", "|b1", &[], &|out| out.write_all(&[1]))?;
    member("shape", "<i8", &[shape.len() as u64], &|out| {
        shape.iter().try_for_each(|extent| out.write_all(&extent.to_le_bytes()))
    })?;
    member("data", &npy::type_name(dtype), &[count], &|out| out.write_all(entries.values.as_bytes()))?;
    archive.finish().map(drop).map_err(io::Error::from)
}
