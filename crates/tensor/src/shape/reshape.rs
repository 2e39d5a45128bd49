//! The same elements, in row-major order, under another shape.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::{Error, Result};

use super::tiles;
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::{Dense, row_major, strides_for};
use crate::storage::forms::indices::Indices;
use crate::storage::tensor::{Storage, ensure_order};
use crate::{Form, Tensor};

/// Some adjoining modes of the old shape, and those of the new one that have the same elements.
#[derive(Debug, Clone)]
pub struct Group {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

impl Group {
    /// Whether it is one mode that stays as it is.
    pub fn is_kept(&self) -> bool {
        self.old.len() == 1 && self.new.len() == 1
    }
}

/// Pairs the modes of two shapes in groups that are as small as possible. Only a group's elements are ever numbered,
/// so a shape as a whole may have any number of them. A shape without elements is one group.
pub fn groups(old: &[u64], new: &[u64]) -> Result<Vec<Group>> {
    ensure_order(new.len())?;
    let unequal = || Error::usage(format!("cannot reshape a tensor of the shape {old:?} into {new:?}"));
    match (old.contains(&0), new.contains(&0)) {
        (true, true) => return Ok(vec![Group { old: 0..old.len(), new: 0..new.len() }]),
        (false, false) => {}
        _ => return Err(unequal()),
    }
    let (shapes, mut ends, mut groups) = ([old, new], [0, 0], Vec::new());
    while ends != [old.len(), new.len()] {
        let (starts, mut volumes) = (ends, [1u64, 1]);
        if let Some(side) = (0..2).find(|&side| shapes[side].get(ends[side]) == Some(&1)) {
            ends[side] += 1;
        }
        while ends == starts || volumes[0] != volumes[1] {
            let side = usize::from(volumes[1] < volumes[0]);
            let extent = *shapes[side].get(ends[side]).ok_or_else(unequal)?;
            let too_many =
                || Error::usage(format!("from {old:?} to {new:?}, modes of 2^64 elements or more would merge"));
            volumes[side] = volumes[side].checked_mul(extent).ok_or_else(too_many)?;
            ends[side] += 1;
        }
        groups.push(Group { old: starts[0]..ends[0], new: starts[1]..ends[1] });
    }
    Ok(groups)
}

impl Tensor {
    /// The same elements, the last index fastest, in another shape. A dense tensor is copied only if its strides do not
    /// allow a view. A tiled one loses its symmetry, and keeps its blocks unless the new modes would cut them finely.
    ///
    /// ```
    /// use goalc::tensor::Tensor;
    ///
    /// let a = Tensor::from_coordinates(&[1 << 40, 6], &[&[7u64], &[5]], vec![2.0])?;
    /// let (indices, _) = a.reshape(&[1 << 41, 3])?.to_coordinates::<f64>()?;
    /// assert_eq!(indices, [[15], [2]]);
    /// # Ok::<(), goalc::Error>(())
    /// ```
    pub fn reshape(&self, shape: &[u64]) -> Result<Self> {
        if shape == self.shape() {
            return Ok(self.clone());
        }
        let groups = groups(self.shape(), shape)?;
        match self.storage() {
            _ if shape.contains(&0) => self.emptied(shape),
            #[cfg(feature = "cuda")]
            Storage::Device(resident) if self.is_dense() && Self::fits_gpu(shape) => {
                resident.derived(|kernels, tensor| kernels.reshaped(tensor, shape))
            }
            #[cfg(feature = "cuda")]
            Storage::Device(resident) => resident.through_host(|tensor| tensor.reshape(shape)),
            Storage::Dense(dense) => match strides_of_view(dense, self.shape(), shape, &groups) {
                Some(strides) => Ok(Self::new(shape.to_vec(), Storage::Dense(Dense { strides, ..dense.clone() }))),
                None => self.row_major()?.reshape(shape),
            },
            Storage::Tiled(tiled) => match tiles::reshaped(tiled, shape, &groups)? {
                Some(tiled) => Ok(Self::tiled(tiled)),
                None => self.untiled()?.reshape(shape),
            },
            _ => Ok(Self::sparse(shape.to_vec(), renumbered(&self.coordinates()?, self.shape(), shape, &groups)?)),
        }
    }

    /// A tensor of this type without elements, which is dense if this one is.
    pub(super) fn emptied(&self, shape: &[u64]) -> Result<Self> {
        Self::zeros(shape, self.dtype()).into_form(if self.is_dense() { Form::Dense } else { Form::Coordinates })
    }
}

/// The strides of the new shape, if the old modes of each group act as one stride.
fn strides_of_view(dense: &Dense, old: &[u64], new: &[u64], groups: &[Group]) -> Option<Vec<usize>> {
    let mut strides = Vec::with_capacity(new.len());
    for group in groups {
        let mut modes = group.old.clone().rev().filter(|&mode| old[mode] > 1).peekable();
        let unit = modes.peek().map_or(1, |&fastest| dense.strides[fastest]);
        modes.try_fold(unit, |stride, mode| (dense.strides[mode] == stride).then(|| stride * old[mode] as usize))?;
        strides.extend(packed_strides(&new[group.new.clone()]).into_iter().map(|stride| stride * unit));
    }
    Some(strides)
}

pub(super) fn packed_strides(shape: &[u64]) -> Vec<usize> {
    strides_for(shape, &row_major(shape.len()))
}

/// The entries under their new indices, in their old order. The values, and the modes that stay, are shared.
fn renumbered(entries: &Coordinates, old: &[u64], new: &[u64], groups: &[Group]) -> Result<Coordinates> {
    let mut indices = Vec::with_capacity(new.len());
    for group in groups {
        let from = &entries.indices[group.old.clone()];
        if group.is_kept() {
            indices.push(from[0].clone());
            continue;
        }
        let (old_strides, extents) = (packed_strides(&old[group.old.clone()]), &new[group.new.clone()]);
        for (&extent, stride) in extents.iter().zip(packed_strides(extents)) {
            indices.push(Arc::new(Indices::filled(extent, entries.len(), &|start, block| {
                from.iter().zip(&old_strides).for_each(|(mode, &stride)| mode.add_scaled(start, stride as u64, block));
                if extents.len() > 1 {
                    block.iter_mut().for_each(|number| *number = *number / stride as u64 % extent);
                }
            })?));
        }
    }
    Ok(Coordinates { indices, values: entries.values.clone() })
}
