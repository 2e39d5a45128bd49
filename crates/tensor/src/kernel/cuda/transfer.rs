//! Copies tensors to a GPU and back.

use std::sync::Arc;

use goalc_base::{Error, Result};

use super::kernels::{Kernels, entry_count};
use super::lists::Mode;
use super::tensor::GpuTensor;
use crate::Tensor;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::{Dense, row_major, volume};
use crate::storage::forms::indices::Indices;
use crate::storage::memory;
use crate::storage::tensor::Storage;

/// Why a GPU cannot hold a tensor of this shape, or `None` if it can.
pub fn unsuitable(shape: &[u64]) -> Option<&'static str> {
    (!Tensor::fits_gpu(shape)).then_some("an extent is 2^32 or more")
}

pub(super) fn ensure_extents(shape: &[u64]) -> Result<()> {
    unsuitable(shape).map_or(Ok(()), |cause| Err(Error::usage(format!("a GPU cannot hold {shape:?}: {cause}"))))
}

impl Kernels {
    pub fn upload(&self, tensor: &Tensor) -> Result<GpuTensor> {
        ensure_extents(tensor.shape())?;
        let (symmetry, tensor) = (tensor.symmetry(), &tensor.untiled()?);
        let (shape, dtype) = (tensor.shape(), tensor.dtype());
        if tensor.is_dense() || shape.is_empty() {
            let dense = tensor.dense()?;
            let distinct = dense.distinct_shape(shape);
            let packed = dense.repacked(&distinct, &dense.layout(), None)?;
            let bytes = packed.values.as_bytes().get(packed.offset * dtype.size()..).unwrap_or_default();
            let values = self.gpu.upload(&bytes[..volume(&distinct) as usize * dtype.size()])?;
            let strides = packed.strides.iter().zip(&dense.strides).map(|(&new, &old)| if old == 0 { 0 } else { new });
            return Ok(GpuTensor::strided(shape, dtype, values, strides.collect()).knowing(symmetry));
        }
        let entries = tensor.coordinates()?;
        entry_count(entries.len() as f64)?;
        let widened = |indices: &Arc<Indices>| {
            self.gpu.upload(bytemuck::cast_slice(indices.resized(u32::MAX.into(), 0)?.as_bytes()))
        };
        let indices = entries.indices.iter().map(widened).collect::<Result<_>>()?;
        Ok(GpuTensor::listed(shape, dtype, self.gpu.upload(entries.values.as_bytes())?, indices, false))
    }

    pub fn download(&self, tensor: &GpuTensor) -> Result<Tensor> {
        let tensor = &self.without_blocks(tensor)?;
        let distinct = tensor.distinct();
        let packed = tensor.with_distinct(self.packed(&distinct, &distinct.layout())?);
        memory::ensure_room("a result from the GPU", packed.bytes() as f64, None)?;
        let values = with_type!(tensor.dtype, T => {
            let mut values = memory::zeroed::<T>(distinct.stored() as usize)?;
            let bytes = bytemuck::cast_slice_mut(&mut values);
            self.gpu.read(&packed.values.slice(0..bytes.len()), bytes)?;
            T::wrap(values)
        });
        let narrowed = |mode: &Mode| {
            let mut wide = memory::zeroed(mode.indices.len())?;
            self.gpu.read(&mode.indices, &mut wide)?;
            Indices::U32(wide).resized(mode.extent, 0)
        };
        let storage = if packed.is_dense() {
            Storage::Dense(Dense { values: Arc::new(values), offset: 0, strides: packed.strides })
        } else {
            let indices = packed.modes(&row_major(packed.shape.len())).iter().map(narrowed).collect::<Result<_>>()?;
            Storage::Coordinates(Coordinates::new(indices, values))
        };
        Ok(Tensor::new(packed.shape, storage))
    }
}
