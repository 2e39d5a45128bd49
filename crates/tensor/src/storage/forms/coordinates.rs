//! The coordinate list (COO): one array of indices for each mode, and one of values. The arrays are shared, so dropping
//! or permuting modes copies nothing.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;

use super::indices::{Index, Indices, each_width};
use crate::storage::element::{Scalar, Values, with_type};
use crate::storage::ordering::groups::{self, Groups};
use crate::storage::ordering::keys::{Keys, Mode};
use crate::storage::{memory, simd};

/// Entries in any order. In a tensor no two have the same coordinates, and each array has the width of its extent.
#[derive(Debug, Clone)]
pub struct Coordinates {
    pub indices: Vec<Arc<Indices>>,
    pub values: Arc<Values>,
}

impl Coordinates {
    pub fn new(indices: Vec<Indices>, values: Values) -> Self {
        Self { indices: indices.into_iter().map(Arc::new).collect(), values: Arc::new(values) }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn bytes(&self) -> usize {
        self.values.as_bytes().len() + self.indices.iter().map(|indices| indices.as_bytes().len()).sum::<usize>()
    }

    /// Some modes' indices with their extents, as sort keys take them.
    pub fn modes<'a>(&'a self, shape: &[u64], modes: &[usize]) -> Vec<Mode<'a>> {
        modes.iter().map(|&mode| (&*self.indices[mode], shape[mode])).collect()
    }

    pub fn all_modes<'a>(&'a self, shape: &[u64]) -> Vec<Mode<'a>> {
        self.indices.iter().map(|indices| &**indices).zip(shape.iter().copied()).collect()
    }

    /// The groups of entries that agree in some modes.
    pub fn groups(&self, shape: &[u64], modes: &[usize]) -> Result<Groups> {
        Groups::of(&Keys::new(&self.modes(shape, modes), self.len())?)
    }

    /// The same values under some of the modes, which may leave duplicates.
    pub fn with_modes(&self, modes: &[usize]) -> Self {
        Self { indices: modes.iter().map(|&mode| self.indices[mode].clone()).collect(), values: self.values.clone() }
    }

    pub fn with_values(&self, values: Values) -> Self {
        Self { indices: self.indices.clone(), values: Arc::new(values) }
    }

    /// The entries at some positions, in that order.
    pub fn gathered(&self, positions: &[u32]) -> Result<Self> {
        let indices = self.indices.iter().map(|indices| indices.gathered(positions)).collect::<Result<_>>()?;
        let values = with_type!(self.values.dtype(), T => T::wrap(memory::gathered(T::view(&self.values), positions)?));
        Ok(Self::new(indices, values))
    }

    /// A copy of some consecutive entries.
    pub fn copied(&self, entries: Range<usize>) -> Result<Self> {
        let of_mode = |indices: &Arc<Indices>| each_width!(Indices, &**indices, all => memory::joined(&[&all[entries.clone()]]).map(Index::wrap));
        let indices = self.indices.iter().map(of_mode).collect::<Result<_>>()?;
        let values = with_type!(self.values.dtype(), T => T::wrap(memory::joined(&[&T::view(&self.values)[entries]])?));
        Ok(Self::new(indices, values))
    }

    /// The entries that `mark` keeps, as for [`groups::select`].
    pub fn filtered(&self, mark: &(dyn Fn(usize, &mut [bool]) + Sync)) -> Result<Self> {
        let kept = groups::select(self.len(), mark)?;
        if kept.len() == self.len() { Ok(self.clone()) } else { self.gathered(&kept) }
    }

    /// Without zeros and values of a magnitude below `least`.
    pub fn pruned(&self, least: f64) -> Result<Self> {
        with_type!(self.values.dtype(), T => {
            let values = T::view(&self.values);
            self.filtered(&|start, keep| {
                simd::with_widest_arithmetic(#[inline(always)] |_| {
                    for (keep, &value) in keep.iter_mut().zip(&values[start..]) {
                        *keep = !is_negligible(value, least);
                    }
                });
            })
        })
    }

    /// In increasing order of coordinates, the first mode slowest.
    pub fn sorted(&self, shape: &[u64]) -> Result<Self> {
        let keys = Keys::new(&self.all_modes(shape), self.len())?;
        if keys.order() != crate::storage::ordering::keys::Order::Unsorted {
            return Ok(self.clone());
        }
        Groups::of(&keys)?.order.map_or_else(|| Ok(self.clone()), |order| self.gathered(&order))
    }

    /// The entries of several lists of one type, each moved to its origin within `shape`.
    pub fn joined(shape: &[u64], pieces: &[(&Self, &[u64])]) -> Result<Self> {
        let indices = shape.iter().enumerate().map(|(mode, &extent)| {
            let pieces: Vec<_> = pieces.iter().map(|(piece, origin)| (&*piece.indices[mode], origin[mode])).collect();
            Indices::joined(extent, &pieces)
        });
        let values = with_type!(pieces[0].0.values.dtype(), T => {
            T::wrap(memory::joined(&pieces.iter().map(|(piece, _)| T::view(&piece.values)).collect::<Vec<_>>())?)
        });
        Ok(Self::new(indices.collect::<Result<_>>()?, values))
    }

    /// The same entries, of the shape `own`, moved to `origin` within a larger `shape`. Arrays that do not change are
    /// shared.
    pub fn moved(&self, own: &[u64], shape: &[u64], origin: &[u64]) -> Result<Self> {
        let of_mode = |(mode, indices): (usize, &Arc<Indices>)| match own[mode] == shape[mode] {
            true => Ok(indices.clone()),
            false => indices.resized(shape[mode], origin[mode]).map(Arc::new),
        };
        Ok(Self {
            indices: self.indices.iter().enumerate().map(of_mode).collect::<Result<_>>()?,
            values: self.values.clone(),
        })
    }

    /// Adds to each of `offsets` where its entry, counted from `start`, lies in a dense array with these strides.
    pub fn add_offsets(&self, start: usize, strides: &[usize], offsets: &mut [u64]) {
        for (indices, &stride) in self.indices.iter().zip(strides).filter(|(_, stride)| **stride != 0) {
            indices.add_scaled(start, stride as u64, offsets);
        }
    }
}

/// Whether a value is zero, or smaller than `least`. NaN is neither.
#[inline(always)]
pub fn is_negligible<T: Scalar>(value: T, least: f64) -> bool {
    value.is_zero() || (least > 0.0 && value.magnitude() < least)
}

/// The bytes of one entry of a coordinate list.
pub fn entry_bytes(shape: &[u64], dtype: crate::storage::DType) -> usize {
    dtype.size() + shape.iter().map(|&extent| Indices::width_for(extent)).sum::<usize>()
}
