//! goalc's own format, `.gtn`: a header, and parts that can each be found, read and verified alone.
//!
//! `docs/tensor-files.md` gives the layout. All numbers are little-endian.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use super::slab::Slab;
use super::source::Source;
use super::{Fault, Reading, Share, tile_map};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::{Coordinates, entry_bytes};
use crate::storage::forms::dense::{row_major, volume};
use crate::storage::forms::indices::{Indices, each_width};
use crate::storage::memory;
use crate::storage::tensor::MOST_MODES;
use crate::storage::tiles::Tiled;
use crate::{DType, Entries, Tensor};

pub const MAGIC: &[u8] = b"\x89GOALC\r\n";
/// Version 2 is for tiled tensors alone, so that older releases can read all others.
const TILED_VERSION: u64 = 2;
/// The entries that goalc puts in one part.
const PART_ENTRIES: u64 = 1 << 16;
/// Bounds the header, which has 8 bytes for each part, at 128 MiB.
const MOST_PARTS: u64 = 1 << 24;
/// A writer makes larger parts rather than more than these, so that 256 ranks together stay within the limit.
const MOST_PARTS_PER_WRITER: u64 = MOST_PARTS / 256;
/// No map of tiles is so long, and its bytes can be counted without overflow.
const MOST_MAP_NUMBERS: u64 = 1 << 50;
/// The bytes of a CRC-32.
const CHECKSUM_BYTES: u64 = 4;

const _: () = assert!(cfg!(target_endian = "little"), "arrays are stored as they lie in memory");

pub struct Header {
    pub shape: Vec<u64>,
    pub dtype: DType,
    /// Whether parts hold consecutive elements, the last index fastest, instead of entries.
    pub dense: bool,
    pub parts: Vec<u64>,
    /// If the parts hold the elements of tiles, the length of the map that follows them.
    pub map_numbers: Option<u64>,
}

/// The sizes of the parts in which some entries are written.
pub fn parts_of(entries: u64) -> impl Iterator<Item = u64> {
    let size = PART_ENTRIES.max(entries.div_ceil(MOST_PARTS_PER_WRITER));
    (0..entries).step_by(size as usize).map(move |start| size.min(entries - start))
}

impl Header {
    pub fn to_bytes(&self) -> Vec<u8> {
        let (version, kind) = self.map_numbers.map_or((1, self.dense.into()), |numbers| (TILED_VERSION, numbers));
        let fixed = [version, self.dtype as u64, kind, self.shape.len() as u64, self.parts.len() as u64];
        let mut bytes = [MAGIC, bytemuck::cast_slice(&[&fixed[..], &self.shape, &self.parts].concat())].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub(super) fn read(source: &mut dyn Read) -> Reading<Self> {
        let mut words = |count: u64| -> io::Result<Vec<u64>> {
            let mut words = vec![0; count as usize];
            source.read_exact(bytemuck::cast_slice_mut(&mut words))?;
            Ok(words)
        };
        let version = words(2)?[1];
        if !(1..=TILED_VERSION).contains(&version) {
            return Err(Fault::whole(format!(
                "it has format version {version}, and this goalc reads versions 1 and {TILED_VERSION}"
            )));
        }
        let damaged = || Fault::whole("its header is damaged");
        let [dtype, kind, order, parts] = words(4)?[..] else { return Err(damaged()) };
        if order > MOST_MODES as u64 || parts > MOST_PARTS {
            return Err(Fault::whole(format!(
                "its header claims {order} modes and {parts} parts, and the limits are {MOST_MODES} and {MOST_PARTS}"
            )));
        }
        let map_numbers = (version == TILED_VERSION).then_some(kind);
        let is_known = kind < if map_numbers.is_some() { MOST_MAP_NUMBERS } else { 2 };
        let dtype = *DType::ALL.get(dtype as usize).filter(|_| is_known).ok_or_else(damaged)?;
        let dense = map_numbers.is_none() && kind == 1;
        let header = Self { dtype, dense, shape: words(order)?, parts: words(parts)?, map_numbers };
        let mut checksum = [0; CHECKSUM_BYTES as usize];
        source.read_exact(&mut checksum)?;
        let entries: f64 = header.parts.iter().map(|&entries| entries as f64).sum();
        let plausible = entries < 2f64.powi(53) && (!header.dense || entries == volume(&header.shape));
        if header.to_bytes().ends_with(&checksum) && plausible { Ok(header) } else { Err(damaged()) }
    }

    /// The modes that have an index array.
    fn indexed(&self) -> &[u64] {
        if self.dense || self.map_numbers.is_some() { &[] } else { &self.shape }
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
    let map_bytes = header.map_numbers.map_or(0, |numbers| numbers * size_of::<u32>() as u64 + CHECKSUM_BYTES);
    let claimed = start + header.bytes_of_parts(0..header.parts.len()) + map_bytes;
    source.expect(claimed as f64)?;
    if let Some(&(_, length)) = source.seekable.as_ref().filter(|(_, length)| *length != claimed) {
        return Err(Fault::whole(format!("its header claims {claimed} bytes, and it has {length}")));
    }
    if let Some(numbers) = header.map_numbers {
        let tensor = match share.index {
            0 => read_tiles(&mut source, &header, numbers as usize)?,
            _ => Tensor::zeros(&header.shape, header.dtype),
        };
        return Ok(Slab::of_whole_shape(tensor.into()));
    } else if !header.dense {
        let list = read_range(&mut source, &header, share.of(header.parts.iter().sum()))?;
        return Ok(Slab::of_whole_shape(Entries::from_list(header.shape, list, true)));
    }
    Slab::of_array(&header.shape, &row_major(header.shape.len()), share, |elements| {
        Ok(Arc::into_inner(read_range(&mut source, &header, elements)?.values).expect("nothing shares new values"))
    })
}

/// Writes a whole file of version 2.
pub fn write_tiles(out: &mut dyn Write, tiled: &Tiled) -> io::Result<()> {
    let (numbers, dtype) = (tile_map::to_numbers(tiled).map_err(io::Error::other)?, tiled.values.dtype());
    let (parts, map_numbers) = (parts_of(tiled.values.len() as u64).collect(), Some(numbers.len() as u64));
    out.write_all(&Header { shape: tiled.map.shape(), dtype, dense: false, parts, map_numbers }.to_bytes())?;
    write_parts(out, &[], tiled.values.as_bytes(), dtype)?;
    out.write_all(bytemuck::cast_slice(&numbers))?;
    out.write_all(&crc32fast::hash(bytemuck::cast_slice(&numbers)).to_le_bytes())
}

fn read_tiles(source: &mut Source, header: &Header, count: usize) -> Reading<Tensor> {
    let values = read_range(source, header, 0..header.parts.iter().sum())?.values;
    memory::ensure_room("the map of tiles", (count * size_of::<u32>()) as f64, None)?;
    let mut numbers = memory::zeroed::<u32>(count + 1)?;
    source.bytes.read_exact(bytemuck::cast_slice_mut(&mut numbers))?;
    if crc32fast::hash(bytemuck::cast_slice(&numbers[..count])) != numbers[count] {
        return Err(Fault::whole("its map of tiles is damaged: its checksum differs"));
    }
    let values = Arc::into_inner(values).expect("nothing shares new values");
    tile_map::from_numbers(&numbers[..count], &header.shape, values).map(Tensor::tiled)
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
