//! A [`Tensor`] that lies on a GPU: how it gets there, and those of its methods that need no [`Context`].

use goalc_base::{Error, Result};
use goalc_device::{DeviceArray, Gpu};

use super::kernels::Kernels;
use super::tensor::GpuTensor;
use super::transfer::ensure_extents;
use crate::storage::forms::dense::row_major;
use crate::storage::tensor::{Storage, ensure_order};
use crate::{Context, DType, Form, Symmetry, Tensor};

/// A tensor's storage on a GPU, and the stream on which its values are written.
#[derive(Clone)]
pub struct Resident {
    pub(crate) gpu: Gpu,
    pub(crate) tensor: GpuTensor,
}

impl std::fmt::Debug for Resident {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.gpu.fmt(f)
    }
}

impl Resident {
    pub(crate) fn kernels(&self) -> Kernels {
        Kernels::new(&self.gpu, &Context::new())
    }

    pub(crate) fn download(&self) -> Result<Tensor> {
        self.kernels().download(&self.tensor)
    }

    /// Another tensor on the same GPU.
    pub(crate) fn derived(&self, make: impl FnOnce(&Kernels, &GpuTensor) -> Result<GpuTensor>) -> Result<Tensor> {
        Ok(make(&self.kernels(), &self.tensor)?.on(&self.gpu))
    }

    /// An operation that only the host has. Its result comes back to the GPU.
    pub(crate) fn through_host(&self, operation: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Tensor> {
        operation(self.download()?)?.to_gpu(&self.gpu)
    }

    /// [`Tensor::with_symmetry`] for the tensor that this is the storage of.
    pub(crate) fn with_symmetry(&self, tensor: &Tensor, name: &str, symmetry: &Symmetry) -> Result<Tensor> {
        let symmetry = symmetry.for_type(tensor.dtype());
        let checked = || {
            // The host has the last word, and names the entry that is furthest from its image.
            if !self.kernels().shows_symmetry(&self.tensor, &symmetry)? {
                self.download()?.named_with_symmetry(name, &symmetry)?;
            }
            Ok(Some(self.tensor.clone().knowing(symmetry.clone()).on(&self.gpu)))
        };
        let known = if tensor.symmetry().implies(&symmetry) { None } else { tensor.remembered(&symmetry, checked)? };
        Ok(known.unwrap_or_else(|| tensor.clone()))
    }

    pub(crate) fn in_form(&self, form: Form) -> Result<Tensor> {
        self.derived(|kernels, tensor| match form {
            Form::Dense => kernels.densified(tensor, &row_major(tensor.shape.len())),
            Form::Coordinates | Form::Compressed => kernels.sparsified(tensor),
            Form::Tiled => Ok(tensor.clone()),
        })
    }
}

impl GpuTensor {
    pub(super) fn on(self, gpu: &Gpu) -> Tensor {
        Tensor::new(self.shape.clone(), Storage::Device(Resident { gpu: gpu.clone(), tensor: self }))
    }
}

/// [`Tensor::from_placed`] for blocks of which some lie on a GPU. If that cannot hold the result, the host does.
pub(crate) fn joined_on(gpu: &Gpu, shape: &[u64], dtype: DType, blocks: &[(&Tensor, &[u64])]) -> Result<Tensor> {
    let origins = || blocks.iter().map(|(_, origin)| *origin);
    if !Tensor::fits_gpu(shape) {
        let fetched = blocks.iter().map(|(block, _)| block.to(crate::Device::Cpu)).collect::<Result<Vec<_>>>()?;
        return Tensor::from_placed(shape, &Vec::from_iter(fetched.iter().zip(origins())));
    }
    let kernels = Kernels::new(gpu, &Context::new());
    let placed = |(block, _): &(&Tensor, _)| kernels.cast(&Context::new().placed(gpu, block)?, dtype);
    let tensors = blocks.iter().map(placed).collect::<Result<Vec<_>>>()?;
    Ok(kernels.join_blocks(shape, &Vec::from_iter(tensors.iter().zip(origins())))?.on(gpu))
}

impl Tensor {
    pub(crate) fn resident(&self) -> Option<&Resident> {
        if let Storage::Device(resident) = self.storage() { Some(resident) } else { None }
    }

    /// The GPU that it lies on, with the stream on which its values are written.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.resident().map(|resident| &resident.gpu)
    }

    /// The same tensor on this GPU and its stream. One from another GPU or stream passes through the host.
    pub fn to_gpu(&self, gpu: &Gpu) -> Result<Self> {
        match self.resident() {
            Some(resident) if resident.gpu == *gpu => Ok(self.clone()),
            Some(resident) => resident.download()?.to_gpu(gpu),
            None => Ok(Kernels::new(gpu, &Context::new()).upload(self)?.on(gpu)),
        }
    }

    /// A dense tensor that reads the bytes of an array in place. Strides count elements. Nothing may write to the array
    /// while the tensor, or a result that shares its memory, is in use.
    #[doc(hidden)]
    pub fn from_device_array(
        gpu: &Gpu,
        shape: &[u64],
        strides: &[usize],
        dtype: DType,
        array: DeviceArray<u8>,
    ) -> Result<Self> {
        ensure_order(shape.len()).and_then(|()| ensure_extents(shape))?;
        let reach = |(&extent, &stride): (&u64, &usize)| extent.saturating_sub(1).saturating_mul(stride as u64);
        let (last, len) =
            (shape.iter().zip(strides).map(reach).fold(0, u64::saturating_add), array.len() / dtype.size());
        if strides.len() != shape.len() || last >= len as u64 && !shape.contains(&0) {
            return Err(Error::usage(format!("{len} values do not fill the shape {shape:?} with strides {strides:?}")));
        }
        if !array.as_ptr().addr().is_multiple_of(dtype.size()) {
            return Err(Error::usage(format!("an array of {dtype} on a GPU must start at a multiple of its size")));
        }
        Ok(GpuTensor::strided(shape, dtype, array, strides.to_vec()).on(gpu))
    }

    /// The bytes of the values of a tensor on a GPU, which must only be read: all elements of a dense one with the last
    /// index fastest, and those of a sparse one in the order of its entries. They are copied if they do not lie so.
    #[doc(hidden)]
    pub fn device_array(&self) -> Result<DeviceArray<u8>> {
        let resident = self.resident().ok_or_else(|| Error::usage("the tensor is not on a GPU"))?;
        let (kernels, tensor) = (resident.kernels(), &resident.tensor);
        let packed = if self.is_dense() {
            kernels.packed(tensor, &row_major(self.order()))
        } else {
            kernels.sparsified(tensor)
        }?;
        Ok(packed.values.slice(0..self.stored() as usize * self.dtype().size()))
    }

    /// As [`Tensor::device_array`] for a dense tensor, but the bytes may be written. They are its own if the caller says
    /// that it `is_last_use` and nothing else shares them.
    #[doc(hidden)]
    pub fn writable_device_array(&self, is_last_use: bool) -> Result<DeviceArray<u8>> {
        let resident = self.resident().ok_or_else(|| Error::usage("the tensor is not on a GPU"))?;
        let is_shared = !is_last_use || self.has_clones() || resident.tensor.values.is_shared();
        let array = self.device_array()?;
        if !is_shared || !array.is_shared() {
            return Ok(array);
        }
        let copy = resident.gpu.allocate(array.len())?;
        resident.gpu.copy(&array, &copy).map(|()| copy)
    }

    /// A tensor on a GPU with other values, which lie as [`Tensor::device_array`] gives them.
    #[doc(hidden)]
    pub fn with_device_array(&self, array: DeviceArray<u8>) -> Result<Self> {
        let resident = self.resident().ok_or_else(|| Error::usage("the tensor is not on a GPU"))?;
        let vector = Self::from_device_array(&resident.gpu, &[self.stored()], &[1], self.dtype(), array.clone())?;
        if self.is_dense() {
            return vector.reshape(self.shape());
        }
        resident.derived(|kernels, tensor| Ok(kernels.sparsified(tensor)?.with_values(self.dtype(), array)))
    }
}
