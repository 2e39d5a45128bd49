//! Offloading: a [`Context`] that has a GPU uploads the operands of each product, and downloads its result.

use goalc_base::Result;
use goalc_device::Gpu;

use super::kernels::Kernels;
use super::tensor::unsuitable;
use crate::{Context, DType, Label, Labelled, Tensor};

impl Context {
    /// Sends the operands of each product to a GPU and fetches its result, if they are real and of extents below 2^32.
    ///
    /// To keep tensors there from one step to the next, give an `Engine` the device instead.
    pub fn on_gpu(self, gpu: &Gpu) -> Self {
        Self { gpu: Some(gpu.clone()), ..self }
    }

    /// The product, or `None` if there is no GPU or it cannot hold the operands.
    pub(in crate::kernel) fn offloaded(
        &self,
        operands: &[Labelled],
        out: &[Label],
        dtype: DType,
    ) -> Option<Result<Tensor>> {
        let suits = |(tensor, _): &Labelled| unsuitable(tensor.shape(), dtype).is_none();
        let gpu = self.gpu.as_ref().filter(|_| operands.iter().all(suits))?;
        let kernels = Kernels::new(&gpu.within(self.limit.unwrap_or(u64::MAX)), self);
        let product = || {
            let upload = |(tensor, _): &Labelled| Kernels::new(gpu, self).upload(&tensor.cast(dtype)?);
            let tensors = operands.iter().map(upload).collect::<Result<Vec<_>>>()?;
            let labelled: Vec<_> =
                tensors.iter().zip(operands).map(|(tensor, (_, labels))| (tensor, *labels)).collect();
            kernels.download(&kernels.prune(&kernels.product(&labelled, out)?, self.least)?)
        };
        Some(product())
    }
}
