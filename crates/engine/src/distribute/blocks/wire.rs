//! Blocks as bytes. Coordinates travel as differences from those of the entry before, mostly in one or two bytes.

use goalc_base::Result;
use goalc_tensor::storage::element::{Scalar, Values, with_type};
use goalc_tensor::storage::forms::coordinates::Coordinates;
use goalc_tensor::storage::forms::indices::{BLOCK, Index, Indices, IndicesMut, bits_for, each_width};
use goalc_tensor::storage::{memory, simd};
use goalc_tensor::{DType, Tensor};

use crate::distribute::block::Block;
use crate::distribute::canvas::ALIGNMENT;

/// Appends the numbers of a header.
pub fn put(out: &mut Vec<u8>, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        postcard::to_io(&number, &mut *out).expect("a vector has room for a number");
    }
}

/// Reads the next number that [`put`] wrote.
pub fn take(bytes: &mut &[u8]) -> u64 {
    let (number, rest) = postcard::take_from_bytes(bytes).expect("ranks read as many numbers as they write");
    *bytes = rest;
    number
}

/// The most bytes of a difference between coordinates.
const LONGEST: usize = 9;

/// Writes a difference at the start of `out`, and returns its length, which the trailing zeros of its first byte tell.
///
/// This prefix code needs no branch for each byte, unlike postcard's, which is several times slower on long lists.
#[inline(always)]
fn encode_difference(number: u64, out: &mut [u8]) -> usize {
    let len = (((number | 1).ilog2() as usize * 37) >> 8) + 1;
    if len < LONGEST {
        out[..8].copy_from_slice(&((number << 1 | 1) << (len - 1)).to_le_bytes());
        return len;
    }
    out[0] = 0;
    out[1..LONGEST].copy_from_slice(&number.to_le_bytes());
    LONGEST
}

/// Reads what [`encode_difference`] wrote.
#[inline(always)]
fn take_difference(bytes: &mut &[u8]) -> u64 {
    let word = |bytes: &[u8]| {
        let padded = || std::array::from_fn(|place| bytes.get(place).copied().unwrap_or(0));
        u64::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(padded))
    };
    let first = word(bytes);
    let len = (first | 0x100).trailing_zeros() as usize + 1;
    let number = if len < LONGEST { first << (64 - 8 * len) >> (64 - 7 * len) } else { word(&bytes[1..]) };
    *bytes = &bytes[len..];
    number
}

/// Runs of modes whose indices fit one word together, each mode with its shift and its bits.
fn words(shape: &[u64]) -> Vec<Vec<(usize, u32, u32)>> {
    let (mut words, mut used) = (Vec::<Vec<_>>::new(), u64::BITS);
    for (mode, bits) in shape.iter().map(|&extent| bits_for(extent)).enumerate().rev().filter(|&(_, bits)| bits > 0) {
        if used + bits > u64::BITS {
            words.push(Vec::new());
            used = 0;
        }
        words.last_mut().into_iter().for_each(|word| word.push((mode, used, bits)));
        used += bits;
    }
    words
}

fn put_indices(out: &mut Vec<u8>, indices: &[&Indices], shape: &[u64], count: usize) {
    let mut bytes = [0; BLOCK * LONGEST];
    for word in words(shape) {
        let mut last = 0u64;
        for start in (0..count).step_by(BLOCK) {
            let keys = &mut [0; BLOCK][..BLOCK.min(count - start)];
            word.iter().for_each(|&(mode, shift, _)| indices[mode].pack(start, shift, keys));
            let len = keys.iter().fold(0, |len, &key| {
                let step = key.wrapping_sub(std::mem::replace(&mut last, key)) as i64;
                len + encode_difference((step << 1 ^ step >> 63) as u64, &mut bytes[len..len + LONGEST])
            });
            out.extend_from_slice(&bytes[..len]);
        }
    }
}

fn take_indices(bytes: &mut &[u8], shape: &[u64], count: usize) -> Result<Vec<Indices>> {
    let mut indices = shape.iter().map(|&extent| Indices::zeroed(extent, count)).collect::<Result<Vec<_>>>()?;
    let mut rest: Vec<_> = indices.iter_mut().map(Indices::as_mut).collect();
    let mut unread = *bytes;
    for word in words(shape) {
        let mut last = 0u64;
        for start in (0..count).step_by(BLOCK) {
            let keys = &mut [0; BLOCK][..BLOCK.min(count - start)];
            for key in keys.iter_mut() {
                let step = take_difference(&mut unread);
                last = last.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg());
                *key = last;
            }
            for &(mode, shift, bits) in &word {
                let mask = u64::MAX >> (u64::BITS - bits);
                each_width!(IndicesMut, rest[mode].split_off(keys.len()), part => simd::vectorised(#[inline(always)] || {
                    part.iter_mut().zip(&*keys).for_each(|(index, key)| *index = Index::narrowed(key >> shift & mask));
                }));
            }
        }
    }
    *bytes = unread;
    Ok(indices)
}

/// Appends a block of any form, with its place and its pattern.
pub fn put_block(out: &mut Vec<u8>, Block { origin, tensor }: &Block) -> Result<()> {
    let (shape, count) = (tensor.shape(), tensor.stored() as usize);
    let claim = memory::reserve(out, count * (tensor.dtype().size() + 2))?;
    put(out, [u64::from(tensor.is_dense()), count as u64].iter().chain(origin).chain(shape).copied());
    if tensor.is_dense() {
        let dense = tensor.dense()?;
        put(out, dense.layout().iter().map(|&mode| mode as u64));
        with_type!(tensor.dtype(), T => {
            out.extend_from_slice(bytemuck::cast_slice(&dense.elements::<T>(shape, &dense.layout(), None)?));
        });
    } else {
        drop(claim);
        let entries = tensor.coordinates()?;
        // Indices that are not sorted take about as many bytes here as they do in memory.
        let claim = memory::claim_array::<u8>(entries.bytes() - entries.values.as_bytes().len())?;
        put_indices(out, &Vec::from_iter(entries.indices.iter().map(|indices| &**indices)), shape, count);
        drop(claim);
        let _claim = memory::reserve(out, entries.values.as_bytes().len() + ALIGNMENT)?;
        out.extend_from_slice(entries.values.as_bytes());
    }
    out.resize(out.len().next_multiple_of(ALIGNMENT), 0);
    Ok(())
}

/// Reads what [`put_block`] wrote.
pub fn take_block(mut bytes: &[u8], order: usize, dtype: DType) -> Result<Block> {
    let bytes = &mut bytes;
    let (is_dense, count) = (take(bytes) == 1, take(bytes) as usize);
    let [origin, shape] = [(); 2].map(|()| Vec::from_iter((0..order).map(|_| take(bytes))));
    let tensor = if is_dense {
        let layout: Vec<usize> = (0..order).map(|_| take(bytes) as usize).collect();
        Tensor::packed(shape, &layout, values(bytes, count, dtype)?)
    } else {
        let indices = take_indices(bytes, &shape, count)?;
        Tensor::sparse(shape, Coordinates::new(indices, values(bytes, count, dtype)?))
    };
    Ok(Block { origin, tensor })
}

fn values(bytes: &[u8], count: usize, dtype: DType) -> Result<Values> {
    with_type!(dtype, T => {
        let mut values = memory::zeroed::<T>(count)?;
        bytemuck::cast_slice_mut(&mut values).copy_from_slice(&bytes[..count * size_of::<T>()]);
        Ok(T::wrap(values))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn differences_take_a_byte_for_seven_bits_and_read_back() {
        for bits in 1..=64 {
            for number in [1 << (bits - 1), u64::MAX >> (64 - bits)] {
                let mut bytes = [0; LONGEST];
                let len = encode_difference(number, &mut bytes);
                assert_eq!(len, usize::div_ceil(bits, 7).min(LONGEST), "{bits} bits");
                let mut unread = &bytes[..len];
                assert_eq!((take_difference(&mut unread), unread.len()), (number, 0));
            }
        }
    }
}
