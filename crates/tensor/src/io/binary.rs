//! goalc's own format, `.gtn`: a header, and parts that can each be found, read and verified alone.
//!
//! `docs/tensor-files.md` gives the layout. All numbers are little-endian.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use super::slab::Slab;
use super::source::Source;
use super::{Fault, Reading, Share};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::{Coordinates, entry_bytes};
use crate::storage::forms::dense::{row_major, volume};
use crate::storage::forms::indices::{Indices, each_width};
use crate::storage::memory;
use crate::storage::tensor::MOST_MODES;
use crate::{DType, Entries};

pub const MAGIC: &[u8] = b"\x89GOALC\r\n";
const VERSION: u64 = 1;
/// The entries that goalc puts in one part.
const PART_ENTRIES: u64 = 1 << 16;
/// Bounds the header, which has 8 bytes for each part, at 128 MiB.
const MOST_PARTS: u64 = 1 << 24;
/// A writer makes larger parts rather than more than these, so that 256 ranks together stay within the limit.
const MOST_PARTS_PER_WRITER: u64 = MOST_PARTS / 256;
/// The bytes of a CRC-32.
const CHECKSUM_BYTES: u64 = 4;

const _: () = assert!(cfg!(target_endian = "little"), "arrays are stored as they lie in memory");

pub struct Header {
    pub shape: Vec<u64>,
    pub dtype: DType,
    /// Whether parts hold consecutive elements, the last index fastest, instead of entries.
    pub dense: bool,
    pub parts: Vec<u64>,
}

/// The sizes of the parts in which some entries are written.
pub fn parts_of(entries: u64) -> impl Iterator<Item = u64> {
    let size = PART_ENTRIES.max(entries.div_ceil(MOST_PARTS_PER_WRITER));
    (0..entries).step_by(size as usize).map(move |start| size.min(entries - start))
}

impl Header {
    pub fn to_bytes(&self) -> Vec<u8> {
        let fixed = [VERSION, self.dtype as u64, self.dense.into(), self.shape.len() as u64, self.parts.len() as u64];
        let mut bytes = [MAGIC, bytemuck::cast_slice(&[&fixed[..], &self.shape, &self.parts].concat())].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    fn read(source: &mut dyn Read) -> Reading<Self> {
        let mut words = |count: u64| -> io::Result<Vec<u64>> {
            let mut words = vec![0; count as usize];
            source.read_exact(bytemuck::cast_slice_mut(&mut words))?;
            Ok(words)
        };
        let version = words(2)?[1];
        if version != VERSION {
            return Err(Fault::whole(format!(
                "it has format version {version}, and this goalc reads version {VERSION}"
            )));
        }
        let damaged = || Fault::whole("its header is damaged");
        let [dtype, dense, order, parts] = words(4)?[..] else { return Err(damaged()) };
        if order > MOST_MODES as u64 || parts > MOST_PARTS {
            return Err(Fault::whole(format!(
                "its header claims {order} modes and {parts} parts, and the limits are {MOST_MODES} and {MOST_PARTS}"
            )));
        }
        let dtype = DType::ALL.get(dtype as usize).filter(|_| dense < 2);
        let header =
            Self { dtype: *dtype.ok_or_else(damaged)?, dense: dense == 1, shape: words(order)?, parts: words(parts)? };
        let mut checksum = [0; CHECKSUM_BYTES as usize];
        source.read_exact(&mut checksum)?;
        let entries: f64 = header.parts.iter().map(|&entries| entries as f64).sum();
        let plausible = entries < 2f64.powi(53) && (!header.dense || entries == volume(&header.shape));
        if header.to_bytes().ends_with(&checksum) && plausible { Ok(header) } else { Err(damaged()) }
    }

    /// The modes that have an index array.
    fn indexed(&self) -> &[u64] {
        if self.dense { &[] } else { &self.shape }
    }

    /// The bytes of some parts.
    fn bytes_of_parts(&self, parts: Range<usize>) -> u64 {
        let entry_bytes = entry_bytes(self.indexed(), self.dtype) as u64;
        self.parts[parts].iter().map(|entries| entries * entry_bytes + CHECKSUM_BYTES).sum()
    }
}

/// Writes entries in the parts that [`parts_of`] gives. `indices` is empty for the elements of a dense tensor.
pub fn write_parts(out: &mut dyn Write, indices: &[&Indices], values: &[u8], dtype: DType) -> io::Result<()> {
    let mut start = 0;
    for entries in parts_of((values.len() / dtype.size()) as u64).map(|entries| entries as usize) {
        let mut checksum = crc32fast::Hasher::new();
        for (array, width) in
            indices.iter().map(|indices| (indices.as_bytes(), indices.width())).chain([(values, dtype.size())])
        {
            let bytes = &array[start * width..][..entries * width];
            checksum.update(bytes);
            out.write_all(bytes)?;
        }
        out.write_all(&checksum.finalize().to_le_bytes())?;
        start += entries;
    }
    Ok(())
}

/// A share of the entries, for which only the parts that hold them are read.
pub fn read(mut source: Source, share: Share) -> Reading<Slab> {
    let header = Header::read(&mut source.bytes)?;
    let start = header.to_bytes().len() as u64;
    let claimed = start + header.bytes_of_parts(0..header.parts.len());
    source.expect(claimed as f64)?;
    if let Some(&(_, length)) = source.seekable.as_ref().filter(|(_, length)| *length != claimed) {
        return Err(Fault::whole(format!("its header claims {claimed} bytes, and it has {length}")));
    }
    if !header.dense {
        let list = read_range(&mut source, &header, share.of(header.parts.iter().sum()))?;
        return Ok(Slab::of_whole_shape(Entries::from_list(header.shape, list, true)));
    }
    Slab::of_array(&header.shape, &row_major(header.shape.len()), share, |elements| {
        Ok(Arc::into_inner(read_range(&mut source, &header, elements)?.values).expect("nothing shares new values"))
    })
}

/// Some consecutive entries. The parts at either end are read whole, to be verified.
fn read_range(source: &mut Source, header: &Header, entries: Range<u64>) -> Reading<Coordinates> {
    let mut starts = vec![0];
    header.parts.iter().for_each(|entries| starts.push(starts[starts.len() - 1] + entries));
    let first = starts.partition_point(|&start| start <= entries.start) - 1;
    let parts = first..starts.partition_point(|&start| start < entries.end).max(first);
    let kept = (entries.start - starts[first]) as usize..(entries.end - starts[first]) as usize;
    let start = header.to_bytes().len() as u64;
    source.skip(start, start + header.bytes_of_parts(0..parts.start))?;
    memory::ensure_room("the tensor", header.bytes_of_parts(parts.clone()) as f64, None)?;
    let total = header.parts[parts.clone()].iter().sum::<u64>() as usize;
    let mut indices = header
        .indexed()
        .iter()
        .map(|&extent| Indices::zeroed(extent, total))
        .collect::<goalc_base::Result<Vec<_>>>()?;
    let values = with_type!(header.dtype, T => {
        let mut values = memory::zeroed::<T>(total)?;
        let mut arrays: Vec<(usize, &mut [u8])> = indices.iter_mut().map(|indices| (indices.width(), indices.as_bytes_mut())).collect();
        arrays.push((size_of::<T>(), bytemuck::cast_slice_mut(&mut values)));
        read_parts(&mut source.bytes, header, parts, arrays)?;
        keep(&mut values, kept.clone());
        T::wrap(values)
    });
    indices.iter_mut().for_each(|indices| each_width!(Indices, indices, array => keep(array, kept.clone())));
    if indices
        .iter()
        .zip(&header.shape)
        .any(|(indices, &extent)| indices.largest().is_some_and(|index| index >= extent))
    {
        return Err(Fault::whole("an index is outside the shape"));
    }
    Ok(Coordinates::new(indices, values))
}

fn keep<T>(array: &mut Vec<T>, range: Range<usize>) {
    array.truncate(range.end);
    array.drain(..range.start);
}

fn read_parts(
    source: &mut dyn Read,
    header: &Header,
    parts: Range<usize>,
    mut arrays: Vec<(usize, &mut [u8])>,
) -> Reading<()> {
    let mut start = 0;
    for part in parts {
        let entries = header.parts[part] as usize;
        let mut checksum = crc32fast::Hasher::new();
        let mut stored = [0; CHECKSUM_BYTES as usize];
        for (width, array) in &mut arrays {
            let bytes = &mut array[start * *width..][..entries * *width];
            source.read_exact(bytes)?;
            checksum.update(bytes);
        }
        source.read_exact(&mut stored)?;
        if checksum.finalize().to_le_bytes() != stored {
            return Err(Fault::whole(format!(
                "part {} of {} is damaged: its checksum differs",
                part + 1,
                header.parts.len()
            )));
        }
        start += entries;
    }
    Ok(())
}
