//! The operations that rearrange a tensor, as values that a whole tensor and a distributed one take alike.

use std::ops::Range;
use std::sync::Arc;

use goalc::Result;
use goalc::tensor::{self as core, DType};
use pyo3::prelude::*;

use crate::error::{exception, usage};
use crate::memory::{Array, Span};
use crate::tensor::{Tensor, volume};
use crate::threads;

#[pyclass(frozen, module = "goalc._native")]
pub struct Change(pub Kind);

#[derive(Clone)]
pub enum Kind {
    Reshape(Vec<u64>),
    Permute(Vec<usize>),
    Broadcast(Vec<u64>),
    Slice(usize, Range<u64>, i64),
    Take(Vec<usize>, Points),
    Cast(DType),
}

/// A list of positions for each of some modes, in Python's memory.
#[derive(Clone)]
pub struct Points(Arc<[Span<u64>]>);

impl Points {
    pub fn lists(&self) -> Vec<&[u64]> {
        self.0.iter().map(AsRef::as_ref).collect()
    }
}

impl Kind {
    pub fn of(&self, tensor: &core::Tensor) -> Result<core::Tensor> {
        match self {
            Self::Reshape(shape) => tensor.reshape(shape),
            Self::Permute(modes) => tensor.permute(modes),
            Self::Broadcast(shape) => tensor.broadcast_to(shape),
            Self::Slice(mode, range, step) => tensor.slice_by(*mode, range.clone(), *step),
            Self::Take(modes, points) => tensor.take(modes, &points.lists()),
            Self::Cast(dtype) => tensor.cast(*dtype),
        }
    }

    /// About the entries that it reads or writes.
    pub fn work(&self, tensor: &core::Tensor) -> f64 {
        let (stored, is_dense) = (tensor.stored() as f64, tensor.is_dense());
        match self {
            Self::Permute(_) | Self::Broadcast(_) | Self::Slice(_, _, 1..) if is_dense => 0.0,
            Self::Broadcast(shape) => stored * volume(shape) / volume(tensor.shape()).max(1.0),
            Self::Take(modes, points) => {
                let extents = Vec::from_iter(modes.iter().filter_map(|&mode| tensor.shape().get(mode).copied()));
                let count = points.0.first().map_or(0, |list| list.as_ref().len()) as f64;
                count * (1.0 + stored / volume(&extents).max(1.0)) + if is_dense { 0.0 } else { stored }
            }
            _ => stored,
        }
    }
}

#[pymethods]
impl Change {
    #[staticmethod]
    fn reshape(shape: Vec<u64>) -> Self {
        Self(Kind::Reshape(shape))
    }

    #[staticmethod]
    fn permute(modes: Vec<usize>) -> Self {
        Self(Kind::Permute(modes))
    }

    #[staticmethod]
    fn broadcast(shape: Vec<u64>) -> Self {
        Self(Kind::Broadcast(shape))
    }

    #[staticmethod]
    fn slice(mode: usize, start: u64, end: u64, step: i64) -> Self {
        Self(Kind::Slice(mode, start..end, step))
    }

    #[staticmethod]
    fn take(modes: Vec<usize>, points: Vec<Array>) -> PyResult<Self> {
        let lists = points.iter().map(Array::packed::<u64>).collect::<Option<_>>();
        let lists = lists.ok_or_else(|| exception(usage("positions must be contiguous arrays of uint64")))?;
        Ok(Self(Kind::Take(modes, Points(lists))))
    }

    #[staticmethod]
    fn cast(dtype: &str) -> PyResult<Self> {
        dtype.parse().map(Kind::Cast).map(Self).map_err(exception)
    }
}

#[pyfunction]
pub fn concatenate(py: Python<'_>, pieces: Vec<Bound<'_, Tensor>>, mode: usize) -> PyResult<Tensor> {
    let pieces = Vec::from_iter(pieces.iter().map(|piece| piece.get().0.clone()));
    let entries = pieces.iter().map(|piece| piece.stored() as f64).sum();
    threads::by_size(py, entries, 0, move || core::Tensor::concatenate(&pieces, mode)?.into_owned()).map(Tensor)
}
