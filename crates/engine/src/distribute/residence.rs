//! Where the ranks' blocks lie. During a run on GPUs they lie there, and at all other times on the host.

use goalc_base::Result;
use goalc_tensor::{Context, Device, Tensor};

use super::block::Block;
use super::ranks::Ranks;
use super::value::{Distributed, Wanted};

impl Ranks {
    /// Until further notice, each rank computes there.
    pub(crate) fn compute_on(&mut self, device: Device) -> Result<()> {
        #[cfg(feature = "cuda")]
        {
            let world = self.control.communicator().filter(|_| device == Device::Cuda).cloned();
            if let Some(world) = world.as_ref().filter(|_| self.gpu.is_none()) {
                let gpu = self.control.agree(world.gpu())?;
                self.gpu = Some(world.probe_gpu_mapping(&gpu).map(|_| gpu)?);
            }
            self.context.gpu = self.gpu.clone().filter(|_| world.is_some());
        }
        device.ensure_usable()
    }

    pub(crate) fn computes_on_gpu(&self) -> bool {
        self.context.device() == Device::Cuda
    }

    /// The same tensors where the ranks compute. Each keeps its copy there for the next run, unless memory is limited.
    pub(crate) fn resident(&mut self, values: &mut [&mut Distributed]) -> Result<()> {
        if !self.computes_on_gpu() {
            return Ok(());
        }
        self.inspect(values.iter().map(|value| &**value))?;
        for value in values.iter_mut().filter(|value| Tensor::fits_gpu(&value.shape)) {
            let sent = match value.kept_form(&Wanted::OnGpu) {
                Some(known) => known,
                None => self.copied(value, Context::on_own_device)?,
            };
            self.keep_on_gpu(value, &sent);
            **value = sent;
        }
        Ok(())
    }

    /// The same tensor on the host.
    pub(crate) fn fetched(&mut self, value: &Distributed) -> Result<Distributed> {
        if !self.computes_on_gpu() {
            return Ok(value.clone());
        }
        let fetched = self.copied(value, |_, tensor| tensor.to(Device::Cpu))?;
        self.keep_on_gpu(&fetched, value);
        Ok(fetched)
    }

    fn keep_on_gpu(&self, on_host: &Distributed, on_gpu: &Distributed) {
        if self.reuses() && self.transit.is_none() && on_host.kept_form(&Wanted::OnGpu).is_none() {
            on_host.keep_form(Wanted::OnGpu, on_gpu, self.control.validity());
        }
    }

    fn copied(
        &mut self,
        value: &Distributed,
        copy: impl Fn(&Context, &Tensor) -> Result<Tensor>,
    ) -> Result<Distributed> {
        let of_block = |cx: &Context, block: &Block| Ok(block.with(copy(cx, &block.tensor)?));
        self.fill(value.with_same_facts(), None, |cx| value.blocks.iter().map(|block| of_block(cx, block)).collect())
    }
}
