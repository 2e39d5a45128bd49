//! A list of entries before assembly, as readers of files and users give it.

use std::sync::Arc;

use goalc_base::Result;

use super::validate::narrowed;
use crate::storage::assembly::{self, Assembly};
use crate::storage::element::{DType, Element, Values};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::indices::Indices;
use crate::storage::tensor::{Form, Tensor};

/// Entries as a file or a program gives them: in any order, and perhaps with duplicates.
#[derive(Clone)]
pub struct Entries {
    /// Unlike any other tensor, this one may have duplicate coordinates.
    raw: Tensor,
    shape_is_stated: bool,
    /// Whether the list is known to be in increasing order, without duplicates.
    is_sorted: bool,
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
        Self { raw: Tensor::sparse(shape, list), shape_is_stated, is_sorted: false }
    }

    pub(super) fn from_sorted(raw: Tensor) -> Self {
        Self { raw, shape_is_stated: true, is_sorted: true }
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

    /// Only a list can have duplicates.
    fn is_assembled(&self) -> bool {
        self.is_sorted || self.raw.is_dense() || self.raw.is_tiled()
    }

    pub(crate) fn values(&self) -> &Values {
        self.raw.values()
    }

    pub(crate) fn cast(self, dtype: DType) -> Result<Self> {
        Ok(Self { raw: self.raw.cast(dtype)?, ..self })
    }

    /// Sorts the entries and adds duplicates. Up to 128 values of one coordinate are added in the order given, and more
    /// are added pairwise.
    pub fn assemble(self) -> Result<Tensor> {
        if self.is_assembled() { Ok(self.raw) } else { self.assemble_as(Form::Coordinates, Assembly::Automatic) }
    }

    /// [`Entries::assemble`] into a chosen form, by a chosen method. All give the same bits.
    #[doc(hidden)]
    pub fn assemble_as(self, form: Form, method: Assembly) -> Result<Tensor> {
        if self.is_assembled() {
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
        Self { raw: tensor, shape_is_stated: true, is_sorted: false }
    }
}

impl Tensor {
    /// From one array of indices a mode, counted from 0, in any order. Duplicates add.
    pub fn from_coordinates<I, T>(shape: &[u64], indices: &[&[I]], values: Vec<T>) -> Result<Self>
    where
        I: Copy + Sync + TryInto<u64>,
        T: Element,
    {
        Entries::new(shape, indices, values)?.assemble()
    }
}
