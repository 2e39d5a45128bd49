//! Dense tensors, as strided views of a shared array, so that permuting, slicing and broadcasting copy nothing.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use goalc_base::Result;
use rayon::prelude::*;

use super::coordinates::{Coordinates, entry_bytes};
use super::indices::{BLOCK, Indices, IndicesMut, each_width};
use crate::storage::element::{Scalar, Values, with_type};
use crate::storage::memory::{self, CHUNK, pool};
use crate::storage::strided::{self, Axis};

/// A view whose shape is kept by its tensor. A stride of 0 repeats values along a mode.
#[derive(Debug, Clone)]
pub struct Dense {
    pub values: Arc<Values>,
    pub offset: usize,
    pub strides: Vec<usize>,
}

/// The product of extents, as a float because it may be too large for any integer type.
pub fn volume(shape: &[u64]) -> f64 {
    if shape.contains(&0) { 0.0 } else { shape.iter().map(|&extent| extent as f64).product() }
}

/// A dense array of zeros, if there is room for it.
pub fn allocate<T: Scalar>(shape: &[u64], limit: Option<u64>) -> Result<Vec<T>> {
    let Some(mut array) = pool::spare(volume(shape) as usize) else { return allocate_fresh(shape, limit) };
    memory::for_chunks(&mut array, &|_, chunk| chunk.fill(T::ZERO));
    Ok(array)
}

/// As [`allocate`], for a caller that writes every element: an array from the pool is not zeroed.
pub fn allocate_to_overwrite<T: Scalar>(shape: &[u64], limit: Option<u64>) -> Result<Vec<T>> {
    pool::spare(volume(shape) as usize).map_or_else(|| allocate_fresh(shape, limit), Ok)
}

fn allocate_fresh<T: Scalar>(shape: &[u64], limit: Option<u64>) -> Result<Vec<T>> {
    memory::ensure_room("a dense tensor", volume(shape) * size_of::<T>() as f64, limit)?;
    memory::zeroed(volume(shape) as usize)
}

/// The strides of a packed array whose modes lie in the order `layout`, the slowest first.
pub fn strides_for(shape: &[u64], layout: &[usize]) -> Vec<usize> {
    let mut strides = vec![0; shape.len()];
    layout.iter().rev().fold(1usize, |stride, &mode| {
        strides[mode] = stride;
        stride.saturating_mul(shape[mode] as usize)
    });
    strides
}

/// The layout in which the last mode is fastest.
pub fn row_major(order: usize) -> Vec<usize> {
    (0..order).collect()
}

impl Dense {
    pub fn packed(values: Values, shape: &[u64], layout: &[usize]) -> Self {
        Self { values: Arc::new(values), offset: 0, strides: strides_for(shape, layout) }
    }

    /// The elements from the view's first on.
    pub fn data<T: Scalar>(&self) -> &[T] {
        T::view(&self.values).get(self.offset..).unwrap_or_default()
    }

    /// The modes as they lie in memory, the slowest first. Broadcast modes, of stride 0, count as slowest.
    pub fn layout(&self) -> Vec<usize> {
        let mut modes = row_major(self.strides.len());
        modes.sort_by_key(|&mode| Reverse(self.strides[mode].wrapping_sub(1)));
        modes
    }

    /// Whether the elements are contiguous, in the order `layout`.
    pub fn is_packed(&self, shape: &[u64], layout: &[usize]) -> bool {
        let packed = strides_for(shape, layout);
        shape.contains(&0) || (0..shape.len()).all(|mode| shape[mode] == 1 || self.strides[mode] == packed[mode])
    }

    /// The shape without repetitions: 1 along modes of stride 0.
    pub fn distinct_shape(&self, shape: &[u64]) -> Vec<u64> {
        shape
            .iter()
            .zip(&self.strides)
            .map(|(&extent, &stride)| if stride == 0 { extent.min(1) } else { extent })
            .collect()
    }

    /// Loops that read this view as first input, and write to an array with `out_strides`.
    pub fn axes(&self, shape: &[u64], layout: &[usize], out_strides: &[usize]) -> strided::Axes {
        let axis =
            |&mode: &usize| Axis { len: shape[mode] as usize, strides: [out_strides[mode], self.strides[mode], 0] };
        layout.iter().map(axis).collect()
    }

    /// The elements in the order `layout`, borrowed if they lie so.
    pub fn elements<T: Scalar>(&self, shape: &[u64], layout: &[usize], limit: Option<u64>) -> Result<Cow<'_, [T]>> {
        if self.is_packed(shape, layout) {
            return Ok(Cow::Borrowed(&self.data()[..volume(shape) as usize]));
        }
        let (mut copy, data) = (allocate_to_overwrite(shape, limit)?, self.data::<T>());
        let axes = self.axes(shape, layout, &strides_for(shape, layout));
        strided::for_rows(&mut copy, [0; 2], axes, &|out, [from, _], axis| {
            strided::map_row(out, &data[from..], axis, |_, value| value);
        });
        Ok(Cow::Owned(copy))
    }

    /// A copy of the elements in the order `layout`.
    pub fn copy_elements<T: Scalar>(&self, shape: &[u64], layout: &[usize], limit: Option<u64>) -> Result<Vec<T>> {
        match self.elements::<T>(shape, layout, limit)? {
            Cow::Owned(copy) => Ok(copy),
            Cow::Borrowed(elements) => memory::claim_array::<T>(elements.len()).map(|_claim| elements.to_vec()),
        }
    }

    /// The same tensor, packed in the order `layout`.
    pub fn repacked(&self, shape: &[u64], layout: &[usize], limit: Option<u64>) -> Result<Self> {
        with_type!(self.values.dtype(), T => Ok(match self.elements::<T>(shape, layout, limit)? {
            Cow::Borrowed(_) => Self { strides: strides_for(shape, layout), ..self.clone() },
            Cow::Owned(copy) => Self::packed(T::wrap(copy), shape, layout),
        }))
    }

    /// Maps each distinct element once, in chunks, keeping repetitions and the layout.
    pub fn mapped<T: Scalar, U: Scalar>(&self, shape: &[u64], map: &(dyn Fn(&[T], &mut [U]) + Sync)) -> Result<Self> {
        let (distinct, layout) = (self.distinct_shape(shape), self.layout());
        let (elements, mut mapped) =
            (self.elements::<T>(&distinct, &layout, None)?, allocate_to_overwrite(&distinct, None)?);
        memory::for_chunks(&mut mapped, &|start, chunk| map(&elements[start..][..chunk.len()], chunk));
        let mut result = Self::packed(U::wrap(mapped), &distinct, &layout);
        result.strides.iter_mut().zip(&self.strides).filter(|(_, old)| **old == 0).for_each(|(new, _)| *new = 0);
        Ok(result)
    }

    pub fn from_entries(entries: &Coordinates, shape: &[u64], layout: &[usize], limit: Option<u64>) -> Result<Self> {
        with_type!(entries.values.dtype(), T => {
            let mut array = allocate::<T>(shape, limit)?;
            add_entries(&mut array, &strides_for(shape, layout), entries);
            Ok(Self::packed(T::wrap(array), shape, layout))
        })
    }

    /// The elements that are not zero, in the order in which they lie in memory.
    pub fn nonzeros(&self, shape: &[u64], limit: Option<u64>) -> Result<Coordinates> {
        let layout = self.layout();
        with_type!(self.values.dtype(), T => {
            let elements = self.elements::<T>(shape, &layout, limit)?;
            let counts = memory::map_chunks(elements.len(), &|chunk| count_nonzeros(&elements[chunk]));
            let total: usize = counts.iter().sum();
            memory::ensure_room("a sparse tensor", total as f64 * entry_bytes(shape, self.values.dtype()) as f64, limit)?;
            let mut values = memory::zeroed::<T>(total)?;
            let mut indices = shape.iter().map(|&extent| Indices::zeroed(extent, total)).collect::<Result<Vec<_>>>()?;
            let mut rest: Vec<_> = indices.iter_mut().map(Indices::as_mut).collect();
            let parts: Vec<Vec<_>> =
                counts.iter().map(|&count| rest.iter_mut().map(|rest| rest.split_off(count)).collect()).collect();
            let strides = strides_for(shape, &layout);
            let chunks = elements.par_chunks(CHUNK).enumerate();
            chunks.zip(memory::split(&mut values, counts)).zip(parts).for_each(|(((chunk, elements), values), parts)| {
                let places: Vec<u32> = (0..).zip(elements).filter(|(_, x)| !x.is_zero()).map(|(place, _)| place).collect();
                values.iter_mut().zip(&places).for_each(|(value, &place)| *value = elements[place as usize]);
                for (mode, part) in parts.into_iter().enumerate() {
                    write_digits(part, chunk * CHUNK, &places, strides[mode] as u64, shape[mode]);
                }
            });
            Ok(Coordinates::new(indices, T::wrap(values)))
        })
    }
}

pub fn count_nonzeros<T: Scalar>(values: &[T]) -> usize {
    let of_chunk = |chunk: &[T]| {
        crate::storage::simd::with_widest_arithmetic(
            #[inline(always)]
            |_| chunk.iter().map(|value| u32::from(!value.is_zero())).sum::<u32>() as usize,
        )
    };
    values.chunks(memory::CHUNK).map(of_chunk).sum()
}

/// Writes one mode's index, `(base + place) / stride % extent`, for increasing places. It divides only where they jump.
fn write_digits(out: IndicesMut, base: usize, places: &[u32], stride: u64, extent: u64) {
    let (mut digit, mut next) = (0, 0);
    each_width!(IndicesMut, out, out => for (slot, &place) in out.iter_mut().zip(places) {
        let place = base as u64 + u64::from(place);
        if place >= next {
            (digit, next) = if next > 0 && place < next + stride {
                (if digit + 1 == extent { 0 } else { digit + 1 }, next + stride)
            } else {
                (place / stride % extent, (place / stride + 1) * stride)
            };
        }
        *slot = super::indices::Index::narrowed(digit);
    });
}

/// Adds entries into a dense array, in their order.
pub fn add_entries<T: Scalar>(array: &mut [T], strides: &[usize], entries: &Coordinates) {
    for (block, values) in T::view(&entries.values).chunks(BLOCK).enumerate() {
        let offsets = &mut [0; BLOCK][..values.len()];
        entries.add_offsets(block * BLOCK, strides, offsets);
        for (&offset, &value) in offsets.iter().zip(values) {
            array[offset as usize] = array[offset as usize].plus(value);
        }
    }
}
