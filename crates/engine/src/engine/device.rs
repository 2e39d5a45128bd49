//! Finds the GPU that a run computes on, and sends it the inputs that lie on the host.

use std::any::Any;
use std::sync::{Mutex, PoisonError, Weak};

use goalc_base::{Error, Result};
use goalc_device::Gpu;
use goalc_tensor::{Device, Tensor};

use super::backend::Named;

/// The GPU that some inputs lie on. If none does, the first GPU if that is the `chosen` device.
pub(super) fn gpu_for(chosen: Device, inputs: &Named<Tensor>) -> Result<Option<Gpu>> {
    let resident = inputs.iter().filter_map(|(name, tensor)| Some((name, tensor.gpu()?)));
    let Some((name, gpu)) = resident.min_by_key(|(name, _)| *name) else {
        return (chosen == Device::Cuda).then(|| Gpu::open(0)).transpose();
    };
    let is_elsewhere = |tensor: &Tensor| match tensor.gpu() {
        Some(own) => own != gpu,
        None => chosen == Device::Cpu && !tensor.goes_anywhere(),
    };
    match inputs.iter().filter(|(_, tensor)| is_elsewhere(tensor)).min_by_key(|(name, _)| *name) {
        Some((other, tensor)) => Err(Error::usage(format!(
            "the inputs lie on different devices, `{name}` on cuda and `{other}` on {}: move them to one with `to`",
            if tensor.gpu().is_some() { "another GPU or stream" } else { "cpu" }
        ))),
        None => Ok(Some(gpu.clone())),
    }
}

/// The copies of the last run's inputs, for as long as the caller keeps those.
#[derive(Debug, Default)]
pub(super) struct Uploads(Mutex<Vec<(Weak<dyn Any + Send + Sync>, Tensor)>>);

impl Uploads {
    /// The inputs on a GPU. One that it cannot hold stays on the host.
    pub fn send(&self, gpu: &Gpu, mut inputs: Named<Tensor>) -> Result<Named<Tensor>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_given = |source: &Weak<_>| inputs.values().any(|tensor| tensor.identity().ptr_eq(source));
        known.retain(|(source, copy)| copy.gpu() == Some(gpu) && is_given(source));
        for tensor in inputs.values_mut().filter(|tensor| tensor.gpu().is_none() && Tensor::fits_gpu(tensor.shape())) {
            let source = tensor.identity();
            if let Some((_, copy)) = known.iter().find(|known| known.0.ptr_eq(&source)) {
                *tensor = copy.clone();
            } else {
                *tensor = tensor.to_gpu(gpu)?;
                known.push((source, tensor.clone()));
            }
        }
        known.retain(|(source, _)| source.strong_count() > 0);
        Ok(inputs)
    }
}
