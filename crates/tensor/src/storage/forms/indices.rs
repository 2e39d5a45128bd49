//! Arrays of indices along one mode, as narrow as its extent allows.

use goalc_base::Result;
use rayon::prelude::*;

use crate::storage::{memory, simd};

/// An unsigned integer in which indices are stored.
pub trait Index: bytemuck::Pod + Ord + Send + Sync {
    /// Keeps the low bits.
    fn narrowed(index: u64) -> Self;
    fn wide(self) -> u64;
    fn wrap(indices: Vec<Self>) -> Indices;
}

/// One index for each entry.
#[derive(Debug, Clone)]
pub enum Indices {
    U8(Vec<u8>),
    U16(Vec<u16>),
    U32(Vec<u32>),
    U64(Vec<u64>),
}

/// A part of an [`Indices`] to write to.
pub enum IndicesMut<'a> {
    U8(&'a mut [u8]),
    U16(&'a mut [u16]),
    U32(&'a mut [u32]),
    U64(&'a mut [u64]),
}

macro_rules! index {
    ($($T:ty => $variant:ident),*) => {$(
        impl Index for $T {
            #[inline(always)]
            fn narrowed(index: u64) -> Self {
                index as $T
            }

            #[inline(always)]
            fn wide(self) -> u64 {
                self.into()
            }

            fn wrap(indices: Vec<Self>) -> Indices {
                Indices::$variant(indices)
            }
        }
    )*};
}
index!(u8 => U8, u16 => U16, u32 => U32, u64 => U64);

/// Evaluates an expression on the array inside an [`Indices`] or [`IndicesMut`], whatever its width.
#[macro_export]
macro_rules! each_width {
    ($kind:ident, $indices:expr, $array:ident => $body:expr) => {
        match $indices {
            $kind::U8($array) => $body,
            $kind::U16($array) => $body,
            $kind::U32($array) => $body,
            $kind::U64($array) => $body,
        }
    };
}
pub use each_width;

/// The indices that are widened to 64 bits at a time, in a buffer on the stack that stays in the first-level cache.
pub const BLOCK: usize = 512;

impl Indices {
    /// The bytes of an index below `extent`.
    pub fn width_for(extent: u64) -> usize {
        (bits_for(extent).div_ceil(8) as usize).next_power_of_two()
    }

    pub fn zeroed(extent: u64, len: usize) -> Result<Self> {
        Self::of_width(Self::width_for(extent), len)
    }

    /// As [`memory::reserved`].
    pub fn reserved(extent: u64, len: usize) -> Result<Self> {
        Ok(match Self::width_for(extent) {
            1 => Self::U8(memory::reserved(len)?),
            2 => Self::U16(memory::reserved(len)?),
            4 => Self::U32(memory::reserved(len)?),
            _ => Self::U64(memory::reserved(len)?),
        })
    }

    pub fn of_width(width: usize, len: usize) -> Result<Self> {
        Ok(match width {
            1 => Self::U8(memory::zeroed(len)?),
            2 => Self::U16(memory::zeroed(len)?),
            4 => Self::U32(memory::zeroed(len)?),
            _ => Self::U64(memory::zeroed(len)?),
        })
    }

    /// Fills an array in parallel. `fill` gets the position of each block and the block, zeroed.
    pub fn filled(extent: u64, len: usize, fill: &(dyn Fn(usize, &mut [u64]) + Sync)) -> Result<Self> {
        let mut indices = Self::zeroed(extent, len)?;
        each_width!(Indices, &mut indices, array => memory::for_chunks(array, &|start, chunk| {
            for (block, part) in chunk.chunks_mut(BLOCK).enumerate() {
                let wide = &mut [0; BLOCK][..part.len()];
                fill(start + block * BLOCK, wide);
                part.iter_mut().zip(wide).for_each(|(slot, index)| *slot = Index::narrowed(*index));
            }
        }));
        Ok(indices)
    }

    /// Every index below `extent`, in order.
    pub fn counting(extent: u64) -> Result<Self> {
        Self::filled(extent, extent as usize, &|start, part| {
            (start as u64..).zip(part).for_each(|(index, slot)| *slot = index);
        })
    }

    /// Several arrays end to end, each with an offset added, as indices below `extent`.
    pub fn joined(extent: u64, pieces: &[(&Self, u64)]) -> Result<Self> {
        let mut whole = Self::zeroed(extent, pieces.iter().map(|(piece, _)| piece.len()).sum())?;
        let mut rest = whole.as_mut();
        let parts: Vec<_> = pieces.iter().map(|(piece, _)| rest.split_off(piece.len())).collect();
        parts.into_par_iter().zip(pieces).for_each(|(part, &(piece, offset))| {
            each_width!(IndicesMut, part, part => each_width!(Indices, piece, piece => {
                part.iter_mut().zip(piece).for_each(|(slot, index)| {
                    *slot = Index::narrowed(index.wide().wrapping_add(offset));
                });
            }));
        });
        Ok(whole)
    }

    /// The indices plus `offset`, wrapping, at the width of another extent.
    pub fn resized(&self, extent: u64, offset: u64) -> Result<Self> {
        Self::joined(extent, &[(self, offset)])
    }

    /// The same indices, at the width of their extent.
    pub fn fitted(self, extent: u64) -> Result<Self> {
        if self.width() == Self::width_for(extent) { Ok(self) } else { self.resized(extent, 0) }
    }

    pub fn len(&self) -> usize {
        each_width!(Indices, self, array => array.len())
    }

    /// The bytes of one index.
    pub fn width(&self) -> usize {
        match self {
            Self::U8(_) => 1,
            Self::U16(_) => 2,
            Self::U32(_) => 4,
            Self::U64(_) => 8,
        }
    }

    #[inline]
    pub fn get(&self, entry: usize) -> u64 {
        each_width!(Indices, self, array => array[entry].wide())
    }

    #[inline]
    pub fn set(&mut self, entry: usize, index: u64) {
        each_width!(Indices, self, array => array[entry] = Index::narrowed(index));
    }

    pub fn as_bytes(&self) -> &[u8] {
        each_width!(Indices, self, array => bytemuck::cast_slice(array))
    }

    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        each_width!(Indices, self, array => bytemuck::cast_slice_mut(array))
    }

    pub fn as_mut(&mut self) -> IndicesMut<'_> {
        match self {
            Self::U8(array) => IndicesMut::U8(array),
            Self::U16(array) => IndicesMut::U16(array),
            Self::U32(array) => IndicesMut::U32(array),
            Self::U64(array) => IndicesMut::U64(array),
        }
    }

    pub fn to_vec(&self) -> Vec<u64> {
        each_width!(Indices, self, array => array.iter().map(|index| index.wide()).collect())
    }

    pub fn largest(&self) -> Option<u64> {
        each_width!(Indices, self, array => simd::vectorised(#[inline(always)] || array.iter().copied().reduce(Ord::max)).map(Index::wide))
    }

    pub fn gathered(&self, positions: &[u32]) -> Result<Self> {
        each_width!(Indices, self, array => memory::gathered(array, positions).map(Index::wrap))
    }

    /// Run-length decoding: index `i` fills the places from `starts[i]` up to `starts[i + 1]`.
    pub fn spread(&self, starts: &[u32]) -> Result<Self> {
        each_width!(Indices, self, array => memory::filled(starts[array.len()] as usize, |first, chunk| {
            let (node, mut done) = (starts.partition_point(|&start| start as usize <= first) - 1, 0);
            for (&index, &end) in array[node..].iter().zip(&starts[node + 1..]) {
                let end = (end as usize - first).min(chunk.len());
                // A short run is written at a fixed length, without a branch. The next ones overwrite the excess.
                match chunk[done..].first_chunk_mut::<16>().filter(|_| end - done <= 16) {
                    Some(run) => *run = [index; 16],
                    None => chunk[done..end].fill(index),
                }
                done = end;
                if end == chunk.len() {
                    break;
                }
            }
        }).map(Index::wrap))
    }

    /// Each index `each` times in a row, and all of that `cycles` times.
    pub fn repeated(&self, each: usize, cycles: usize) -> Result<Self> {
        each_width!(Indices, self, array => memory::filled(array.len() * each * cycles, |start, mut chunk| {
            let (mut place, mut left) = (start / each % array.len(), each - start % each);
            while !chunk.is_empty() {
                let run = if each == 1 { array.len() - place } else { left }.min(chunk.len());
                let part;
                (part, chunk) = chunk.split_at_mut(run);
                if each == 1 { part.copy_from_slice(&array[place..][..run]) } else { part.fill(array[place]) }
                (place, left) = (if each == 1 || place + 1 == array.len() { 0 } else { place + 1 }, each);
            }
        }).map(Index::wrap))
    }

    /// Shortens the array and gives the rest of its memory back.
    pub fn truncate(&mut self, len: usize) {
        each_width!(Indices, self, array => {
            array.truncate(len);
            array.shrink_to_fit();
        });
    }

    /// `out[i] += self[start + i] * stride`, wrapping.
    pub fn add_scaled(&self, start: usize, stride: u64, out: &mut [u64]) {
        each_width!(Indices, self, array => simd::vectorised(#[inline(always)] || {
            let pairs = out.iter_mut().zip(&array[start..]);
            // Vectors multiply 32 bits by 32 in one step, and anything wider in three.
            match u32::try_from(stride) {
                Ok(narrow) => {
                    let narrow = std::hint::black_box(narrow);
                    pairs.for_each(|(sum, index)| *sum = sum.wrapping_add(index.wide().wrapping_mul(narrow.into())));
                }
                Err(_) => pairs.for_each(|(sum, index)| *sum = sum.wrapping_add(index.wide().wrapping_mul(stride))),
            }
        }));
    }

    /// [`Indices::add_scaled`] for sums that fit 32 bits.
    pub fn add_scaled_narrow(&self, start: usize, stride: u32, out: &mut [u32]) {
        each_width!(Indices, self, array => simd::vectorised(#[inline(always)] || {
            for (sum, index) in out.iter_mut().zip(&array[start..]) {
                *sum = sum.wrapping_add((index.wide() as u32).wrapping_mul(stride));
            }
        }));
    }

    /// `out[i] |= self[start + i] << shift`.
    pub fn pack(&self, start: usize, shift: u32, out: &mut [u64]) {
        each_width!(Indices, self, array => simd::vectorised(#[inline(always)] || {
            out.iter_mut().zip(&array[start..]).for_each(|(key, index)| *key |= index.wide() << shift);
        }));
    }
}

impl IndicesMut<'_> {
    /// Takes the first `len` places.
    pub fn split_off(&mut self, len: usize) -> Self {
        const WITHIN: &str = "the part lies within the array";
        match self {
            Self::U8(array) => Self::U8(array.split_off_mut(..len).expect(WITHIN)),
            Self::U16(array) => Self::U16(array.split_off_mut(..len).expect(WITHIN)),
            Self::U32(array) => Self::U32(array.split_off_mut(..len).expect(WITHIN)),
            Self::U64(array) => Self::U64(array.split_off_mut(..len).expect(WITHIN)),
        }
    }
}

/// The bits of the largest index below `extent`.
pub fn bits_for(extent: u64) -> u32 {
    u64::BITS - extent.saturating_sub(1).leading_zeros()
}
