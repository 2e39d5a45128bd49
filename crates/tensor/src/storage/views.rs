//! Rearranging a tensor without computing on its values: permuting, slicing and joining.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::{Error, Result};

use super::element::{Scalar, with_type};
use super::forms::coordinates::Coordinates;
use super::forms::dense::{self, Dense, strides_for, volume};
use super::forms::indices::{Index, Indices, each_width};
use super::strided;
use super::tensor::{DENSE_FROM, Storage, Tensor};
use super::tiles::Tiled;

impl Tensor {
    /// The tensor whose mode `i` is this one's `modes[i]`. Only a compressed tensor is copied.
    pub fn permute(&self, modes: &[usize]) -> Result<Self> {
        if modes.len() != self.order() || !(0..modes.len()).all(|mode| modes.contains(&mode)) {
            return Err(Error::usage(format!("{modes:?} is not an order of {} modes", self.order())));
        }
        let storage = match self.storage() {
            _ if modes.is_sorted() => return Ok(self.clone()),
            Storage::Dense(dense) => Storage::Dense(Dense { strides: picked(&dense.strides, modes), ..dense.clone() }),
            Storage::Tiled(tiled) => Storage::Tiled(tiled.permuted(modes)?),
            #[cfg(feature = "cuda")]
            Storage::Device(resident) => return resident.derived(|_, tensor| Ok(tensor.with_modes(modes))),
            _ => Storage::Coordinates(self.coordinates()?.with_modes(modes)),
        };
        let placement = self.free_placement().map(|placement| placement.permuted(modes));
        Ok(Self::with_properties(picked(self.shape(), modes), storage, self.0.properties.clone()).placed(placement))
    }

    /// The part within a range of one mode, counted from its start. A dense tensor is not copied.
    pub fn slice(&self, mode: usize, range: Range<u64>) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        match shape.get(mode) {
            Some(&extent) if range == (0..extent) => return Ok(self.clone()),
            Some(&extent) if range.start <= range.end && range.end <= extent => shape[mode] = range.end - range.start,
            _ => return Err(Error::usage(format!("{range:?} of mode {mode} is outside the shape {shape:?}"))),
        }
        #[cfg(feature = "cuda")]
        if let Some(resident) = self.resident() {
            return resident.derived(|kernels, tensor| kernels.slice(tensor, mode, range));
        }
        if let Storage::Dense(dense) = self.storage() {
            let view = Dense { offset: dense.offset + range.start as usize * dense.strides[mode], ..dense.clone() };
            return Ok(self.finite_if_it_is(Self::new(shape, Storage::Dense(view))));
        }
        if let Storage::Tiled(tiled) = self.storage() {
            return Ok(self.finite_if_it_is(Self::tiled(tiled.slice(mode, range)?)));
        }
        let all = self.coordinates()?;
        let mut entries = all.filtered(&|start, keep| {
            each_width!(Indices, &*all.indices[mode], indices => {
                keep.iter_mut().zip(&indices[start..]).for_each(|(keep, index)| *keep = range.contains(&index.wide()));
            });
        })?;
        entries.indices[mode] = Arc::new(entries.indices[mode].resized(shape[mode], range.start.wrapping_neg())?);
        Ok(Self::sparse(shape, entries))
    }

    /// Saves a part of this tensor from being searched for infinities, if this one is known to have none.
    fn finite_if_it_is(&self, part: Self) -> Self {
        if self.known_finite() {
            part.0.properties.finite.get_or_init(|| true);
        }
        part
    }

    /// A larger tensor that holds this one from `origin` on, and zeros elsewhere.
    pub fn embed(&self, shape: &[u64], origin: &[u64]) -> Result<Self> {
        Self::from_placed(shape, &[(self, origin)])
    }

    /// Tensors end to end along one mode. They must agree in the others.
    pub fn concatenate(pieces: &[Self], mode: usize) -> Result<Self> {
        let first = pieces.first().filter(|first| mode < first.order());
        let mut shape =
            first.ok_or_else(|| Error::usage(format!("nothing to join along mode {mode}")))?.shape().to_vec();
        let mut origins = Vec::new();
        shape[mode] = 0;
        for piece in pieces {
            let agrees = |other: usize| other == mode || piece.shape()[other] == shape[other];
            if piece.order() != shape.len() || !(0..shape.len()).all(agrees) {
                let shapes = (pieces[0].shape(), piece.shape());
                return Err(Error::usage(format!("cannot join {:?} and {:?} along mode {mode}", shapes.0, shapes.1)));
            }
            origins.push((0..shape.len()).map(|other| if other == mode { shape[mode] } else { 0 }).collect::<Vec<_>>());
            shape[mode] = shape[mode].saturating_add(piece.shape()[mode]);
        }
        let tiles =
            pieces.iter().map(|piece| if let Storage::Tiled(tiled) = piece.storage() { Some(tiled) } else { None });
        if let Some(tiles) = tiles.collect::<Option<Vec<_>>>()
            && let Some(joined) = Tiled::concatenated(&tiles, mode)?
        {
            return Ok(Self::tiled(joined));
        }
        Self::from_placed(&shape, &pieces.iter().zip(origins.iter().map(Vec::as_slice)).collect::<Vec<_>>())
    }

    /// One or more blocks that do not overlap, each at its origin.
    #[doc(hidden)]
    pub fn from_placed(shape: &[u64], blocks: &[(&Self, &[u64])]) -> Result<Self> {
        blocks.iter().try_for_each(|(block, origin)| block.ensure_within(shape, origin))?;
        let first = blocks[0].0;
        if blocks.len() == 1 && first.shape() == shape {
            return Ok(first.clone());
        }
        let dtype = blocks.iter().fold(first.dtype(), |dtype, (block, _)| dtype.promote(block.dtype()));
        #[cfg(feature = "cuda")]
        if let Some(gpu) = blocks.iter().find_map(|(block, _)| block.gpu()) {
            return crate::kernel::cuda::joined_on(gpu, shape, dtype, blocks);
        }
        let filled = |block: &Self| match block.tile_map() {
            Some(map) => map.covered(),
            None if block.is_dense() => volume(block.shape()),
            None => 0.0,
        };
        let covered: f64 = blocks.iter().map(|(block, _)| filled(block)).sum();
        if covered > DENSE_FROM * volume(shape) {
            let leader = blocks.iter().find(|(block, _)| filled(block) > 0.0).map_or(first, |block| block.0);
            let layout = match leader.storage() {
                Storage::Tiled(tiled) => tiled.layout.clone(),
                _ => leader.dense()?.layout(),
            };
            let strides = strides_for(shape, &layout);
            return with_type!(dtype, T => {
                let mut whole = dense::allocate::<T>(shape, None)?;
                blocks.iter().try_for_each(|(block, origin)| block.cast(dtype)?.add_to(&mut whole, &strides, origin))?;
                Ok(Self::packed(shape.to_vec(), &layout, T::wrap(whole)))
            });
        }
        let lists = blocks.iter().map(|(block, _)| block.cast(dtype)?.coordinates()).collect::<Result<Vec<_>>>()?;
        let placed: Vec<_> = lists.iter().zip(blocks).map(|(list, (_, origin))| (list, *origin)).collect();
        Ok(Self::sparse(shape.to_vec(), Coordinates::joined(shape, &placed)?))
    }

    #[doc(hidden)]
    pub fn ensure_within(&self, shape: &[u64], origin: &[u64]) -> Result<()> {
        let fits = |mode: usize| origin[mode].checked_add(self.shape()[mode]).is_some_and(|end| end <= shape[mode]);
        if shape.len() != self.order() || origin.len() != self.order() || !(0..shape.len()).all(fits) {
            return Err(Error::usage(format!(
                "a block of {:?} at {origin:?} is outside the shape {shape:?}",
                self.shape()
            )));
        }
        Ok(())
    }

    /// Adds this tensor into a dense array of its type, from `origin` on.
    pub(crate) fn add_to<T: Scalar>(&self, array: &mut [T], strides: &[usize], origin: &[u64]) -> Result<()> {
        if self.stored() == 0 {
            return Ok(());
        }
        let array =
            &mut array[origin.iter().zip(strides).map(|(&index, stride)| index as usize * stride).sum::<usize>()..];
        let dense = match self.storage() {
            Storage::Dense(dense) => dense,
            Storage::Tiled(tiled) => return tiled.add_to(array, strides),
            _ => return self.coordinates().map(|entries| dense::add_entries(array, strides, &entries)),
        };
        let (mut axes, data) = (dense.axes(self.shape(), &dense.layout(), strides), dense.data::<T>());
        axes.sort_by_key(|axis| std::cmp::Reverse(axis.strides[0]));
        strided::for_rows(array, [0; 2], axes, &|out, [from, _], axis| {
            strided::map_row(out, &data[from..], axis, T::plus)
        });
        Ok(())
    }
}

/// `items[positions[0]], items[positions[1]], ...`
pub fn picked<T: Copy>(items: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&position| items[position]).collect()
}
