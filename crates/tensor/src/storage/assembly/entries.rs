//! A tensor before assembly.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use goalc_base::{Error, Result};

use crate::storage::assembly::{self, Assembly};
use crate::storage::element::{DType, Element, Values};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::indices::{Index, Indices, each_width};
use crate::storage::tensor::{Form, Tensor, ensure_order};
use crate::storage::{memory, simd};

/// Entries as a file or a program gives them: in any order, and perhaps with duplicates.
#[derive(Clone)]
pub struct Entries {
    /// Alone among tensors, this one may repeat coordinates.
    raw: Tensor,
    shape_is_stated: bool,
}

impl Entries {
    /// From one array of indices a mode, counted from 0.
    pub fn new<I, T>(shape: &[u64], indices: &[&[I]], values: Vec<T>) -> Result<Self>
    where
        I: Copy + Sync + TryInto<u64>,
        T: Element,
    {
        let list = Coordinates::new(narrowed(shape, indices, values.len())?, T::wrap(values));
        Ok(Self::from_list(shape.to_vec(), list, true))
    }

    #[doc(hidden)]
    pub fn from_list(shape: Vec<u64>, list: Coordinates, shape_is_stated: bool) -> Self {
        Self { raw: Tensor::sparse(shape, list), shape_is_stated }
    }

    /// The extent of each mode.
    pub fn shape(&self) -> &[u64] {
        self.raw.shape()
    }

    /// False if the extents are only the largest indices seen, and may grow to fit other tensors.
    #[doc(hidden)]
    pub fn shape_is_stated(&self) -> bool {
        self.shape_is_stated
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.raw.dtype()
    }

    /// The entries, counting each duplicate.
    pub fn count(&self) -> u64 {
        self.raw.stored()
    }

    /// The same entries in a shape that is no smaller in any mode.
    #[doc(hidden)]
    pub fn grow(self, shape: &[u64]) -> Result<Self> {
        self.raw.ensure_within(shape, &vec![0; shape.len()])?;
        if self.raw.is_dense() {
            return Ok(Self { raw: self.raw.embed(shape, &vec![0; shape.len()])?, ..self });
        }
        let mut list = self.raw.coordinates()?;
        for (indices, &extent) in list.indices.iter_mut().zip(shape) {
            if indices.width() != Indices::width_for(extent) {
                *indices = Arc::new(indices.resized(extent, 0)?);
            }
        }
        Ok(Self::from_list(shape.to_vec(), list, self.shape_is_stated))
    }

    pub(crate) fn values(&self) -> &Values {
        self.raw.values()
    }

    pub(crate) fn cast(self, dtype: DType) -> Result<Self> {
        Ok(Self { raw: self.raw.cast(dtype)?, ..self })
    }

    /// Sorts the entries and adds duplicates, in the order given.
    pub fn assemble(self) -> Result<Tensor> {
        if self.raw.is_dense() { Ok(self.raw) } else { self.assemble_as(Form::Coordinates, Assembly::Automatic) }
    }

    /// [`Entries::assemble`] into a chosen form, by a chosen method. All give the same bits.
    #[doc(hidden)]
    pub fn assemble_as(self, form: Form, method: Assembly) -> Result<Tensor> {
        if self.raw.is_dense() {
            return self.raw.into_form(form);
        }
        let (shape, list) = (self.shape().to_vec(), self.raw.coordinates()?);
        drop(self);
        let storage = assembly::assemble(&shape, list, method)?;
        Tensor::new(shape, storage).into_form(form)
    }
}

impl From<Tensor> for Entries {
    fn from(tensor: Tensor) -> Self {
        Self { raw: tensor, shape_is_stated: true }
    }
}

/// Checks a user's index arrays, and copies them at the width of their extents.
pub fn narrowed<I: Copy + Sync + TryInto<u64>>(shape: &[u64], indices: &[&[I]], len: usize) -> Result<Vec<Indices>> {
    ensure_order(shape.len())?;
    if indices.len() != shape.len() || indices.iter().any(|indices| indices.len() != len) {
        let lengths: Vec<usize> = indices.iter().map(|indices| indices.len()).collect();
        return Err(Error::usage(format!(
            "{len} entries of a tensor of order {} need as many index arrays of that length, not {lengths:?}",
            shape.len()
        )));
    }
    let of_mode = |(mode, (indices, &extent)): (usize, (&&[I], &u64))| {
        let (mut narrow, any_outside) = (Indices::zeroed(extent, len)?, AtomicBool::new(false));
        let wide = |index: &I| (*index).try_into().unwrap_or(u64::MAX);
        each_width!(Indices, &mut narrow, narrow => memory::for_chunks(narrow, &|start, chunk| {
            let outside = simd::vectorised(#[inline(always)] || {
                chunk.iter_mut().zip(&indices[start..]).fold(false, |outside, (slot, index)| {
                    *slot = Index::narrowed(wide(index));
                    outside | (wide(index) >= extent)
                })
            });
            any_outside.fetch_or(outside, Ordering::Relaxed);
        }));
        match any_outside.into_inner().then(|| indices.iter().position(|index| wide(index) >= extent)).flatten() {
            None => Ok(narrow),
            Some(entry) => {
                Err(Error::usage(format!("the index of entry {entry} in mode {mode} is outside 0..{extent}")))
            }
        }
    };
    indices.iter().zip(shape).enumerate().map(of_mode).collect()
}
