//! What ranks need to send tensors from GPU to GPU: their bytes, a hash of their patterns, and samples of their entries.

use goalc_base::{Error, Result};
use goalc_device::launch::Grid;
use goalc_device::{DeviceArray, Gpu};

use super::kernels::LISTS;
use super::resident::Resident;
use super::tensor::GpuTensor;
use crate::storage::forms::dense::{row_major, strides_for};
use crate::{DType, Tensor};

/// Each array of a parcel takes a multiple of so many bytes, which keeps the next aligned for any type.
pub const PARCEL_ALIGNMENT: usize = 16;

/// The threads that hash a pattern. Each adds its share once.
const HASHING_THREADS: usize = 1 << 16;

impl Tensor {
    fn on_some_gpu(&self) -> Result<&Resident> {
        self.resident().ok_or_else(|| Error::usage("the tensor is not on a GPU"))
    }

    /// The number of entries of a tensor on a GPU, and their arrays: the values, and each mode's indices plus its `shift`.
    #[doc(hidden)]
    pub fn list_parcel(&self, shift: &[u64]) -> Result<(u64, Vec<DeviceArray<u8>>)> {
        let resident = self.on_some_gpu()?;
        let kernels = resident.kernels();
        let list = kernels.sparsified(&resident.tensor)?;
        let mut arrays = vec![list.values.slice(0..list.stored() as usize * list.dtype.size())];
        for (mode, &amount) in list.modes(&row_major(self.order())).iter().zip(shift) {
            arrays.push(kernels.join(&[(&mode.indices, amount)])?.cast());
        }
        Ok((list.stored(), arrays))
    }

    /// The tensor whose [`Tensor::list_parcel`] lies in `bytes`.
    #[doc(hidden)]
    pub fn from_list_parcel(gpu: &Gpu, shape: &[u64], dtype: DType, entries: usize, bytes: &DeviceArray<u8>) -> Self {
        let mut start = 0;
        let mut next = |size: usize| {
            let array = bytes.slice(start..start + entries * size);
            start += array.len().next_multiple_of(PARCEL_ALIGNMENT);
            array
        };
        let values = next(dtype.size());
        let indices = shape.iter().map(|_| next(size_of::<u32>()).cast()).collect();
        GpuTensor::listed(shape, dtype, values, indices, false).on(gpu)
    }

    /// The tensor whose [`Tensor::device_array`] lies in `bytes`.
    #[doc(hidden)]
    pub fn from_dense_parcel(gpu: &Gpu, shape: &[u64], dtype: DType, bytes: &DeviceArray<u8>) -> Result<Self> {
        let values = bytes.slice(0..shape.iter().product::<u64>() as usize * dtype.size());
        Self::from_device_array(gpu, shape, &strides_for(shape, &row_major(shape.len())), dtype, values)
    }

    /// For a sparse tensor on a GPU, words that are equal only if its values lie at the same coordinates, in the same order.
    #[doc(hidden)]
    pub fn device_pattern(&self) -> Result<Vec<u64>> {
        let Resident { gpu, tensor } = self.on_some_gpu()?;
        let Some(list) = &tensor.list else { return Ok(Vec::new()) };
        let sparsity = &list.sparsity;
        if sparsity.hash.get().is_none() {
            let (sums, grid) =
                (gpu.zeroed::<u64>(2 * sparsity.modes.len())?, Grid::each(sparsity.len.min(HASHING_THREADS)));
            for (place, mode) in sparsity.modes.iter().enumerate() {
                gpu.launch(
                    LISTS,
                    "hash",
                    grid,
                    &[&sparsity.len, &mode.indices, &sums.slice(2 * place..2 * place + 2)],
                )?;
            }
            _ = sparsity.hash.set(gpu.download(&sums)?);
        }
        let places = list.places.iter().map(|place| place.map_or(u64::MAX, |place| place as u64));
        let strides = tensor.strides.iter().map(|&stride| stride as u64);
        Ok(sparsity.hash.get().into_iter().flatten().copied().chain(places).chain(strides).collect())
    }

    /// For each mode of a sparse tensor on a GPU, the indices of the entries at some positions.
    #[doc(hidden)]
    pub fn device_indices_at(&self, positions: &[u32]) -> Result<Vec<Vec<u32>>> {
        let resident = self.on_some_gpu()?;
        let (kernels, positions) = (resident.kernels(), resident.gpu.upload(positions)?);
        let modes = kernels.without_blocks(&resident.tensor)?.modes(&row_major(self.order()));
        modes
            .iter()
            .map(|mode| resident.gpu.download(&kernels.gather(&mode.indices, size_of::<u32>(), &positions)?))
            .collect()
    }
}
