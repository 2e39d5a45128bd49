//! Sends an operation of a [`Context`] to the GPU that its operands lie on.
//!
//! If the GPU has no kernel for it, the operands are fetched, the CPU computes, and the result is sent back. The context
//! then keeps a remark that says why.

use goalc_base::{Error, Result};
use goalc_device::Gpu;

use super::kernels::Kernels;
use super::tensor::{GpuTensor, unsuitable};
use crate::kernel::sweep::Sweep;
use crate::kernel::{Comparison, Support};
use crate::{Context, DType, Function, Label, Labelled, Tensor};

/// What a step may take under any limit. The GPU's workspace does not shrink with the tiniest tensors, as plans assume.
const ALWAYS_ALLOWED: u64 = 1 << 20;

const NO_KERNEL: &str = "the GPU has no kernel for it";

/// A method of [`Context`], with its arguments other than the operands.
#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    /// With the labels of the result, as are the next two.
    Product(&'a [Label]),
    Sweep(&'a Sweep, &'a [Label]),
    Broadcast(&'a [Label], &'a [u64]),
    Sum,
    Divide,
    Compare(Comparison, Support),
    Scale(f64),
    Prune,
    Apply(Function, Support),
}

impl Operation<'_> {
    fn on_cpu(self, cx: &Context, operands: &[Labelled]) -> Result<Tensor> {
        let (first, last) = (operands[0].0, operands[operands.len() - 1].0);
        match self {
            Self::Product(out) => match *operands {
                [only] => cx.reduce(only, out),
                [a, b] => cx.contract(a, b, out),
                _ => cx.fused(operands[0], &operands[1..], out),
            },
            Self::Sweep(sweep, out) => cx.sweep(sweep, operands, out),
            Self::Broadcast(out, shape) => cx.broadcast(operands[0], out, shape),
            Self::Sum => cx.sum(&Vec::from_iter(operands.iter().map(|(tensor, _)| (*tensor).clone()))),
            Self::Divide => cx.divide(first, last),
            Self::Compare(comparison, support) => cx.compare(comparison, first, last, support),
            Self::Scale(factor) => cx.scale(first, factor),
            Self::Prune => cx.prune(first),
            Self::Apply(function, Support::Everywhere) => cx.apply(function, first),
            Self::Apply(function, Support::Nonzeros) => cx.apply_to_nonzeros(function, first),
        }
    }

    /// Why a GPU cannot do it, if it cannot.
    fn obstacle(self, operands: &[Labelled]) -> Option<&'static str> {
        operands.iter().find_map(|(tensor, _)| unsuitable(tensor.shape(), tensor.dtype())).or(match self {
            Self::Broadcast(_, shape) => unsuitable(shape, DType::F64),
            Self::Apply(function, _) if !Kernels::has(function) => Some(NO_KERNEL),
            Self::Sweep(..) => Some(NO_KERNEL),
            _ => None,
        })
    }

    fn on_gpu(self, kernels: &Kernels, operands: &[(&GpuTensor, &[Label])]) -> Result<GpuTensor> {
        let ((first, labels), last, least) = (operands[0], operands[operands.len() - 1].0, kernels.context.least);
        match self {
            Self::Product(out) => kernels.prune(&kernels.product(operands, out)?, least),
            Self::Sweep(..) => unreachable!("it is an obstacle"),
            Self::Broadcast(out, shape) => kernels.broadcast(first, labels, out, shape),
            Self::Sum => kernels.sum(&Vec::from_iter(operands.iter().map(|operand| operand.0))),
            Self::Divide => kernels.divide(first, last),
            Self::Compare(comparison, support) => kernels.compare(comparison, first, last, support),
            Self::Scale(factor) => kernels.scale(first, factor),
            Self::Prune => kernels.prune(first, least),
            Self::Apply(function, support) => kernels.apply(function, first, support == Support::Nonzeros),
        }
    }
}

impl Context {
    /// Sends operands that lie on the host to this GPU, where they meet one that lies there. A product goes there even
    /// if all of its operands lie on the host, and its result is then fetched.
    pub fn on_gpu(self, gpu: &Gpu) -> Self {
        Self { gpu: Some(gpu.clone()), ..self }
    }

    /// The result of an operation whose arguments have been checked, unless it is the CPU's to do.
    pub(crate) fn on_device(&self, operation: Operation, operands: &[Labelled]) -> Option<Result<Tensor>> {
        if let Some(gpu) = operands.iter().find_map(|(tensor, _)| tensor.gpu()) {
            return Some(self.run_on(gpu, operation, operands));
        }
        let gpu = self.gpu.as_ref().filter(|_| matches!(operation, Operation::Product(_)) && operands.len() > 1)?;
        if let Some(obstacle) = operation.obstacle(operands) {
            self.remark(obstacle);
            return None;
        }
        Some(self.run_on(gpu, operation, operands).and_then(|result| result.to(crate::Device::Cpu)))
    }

    /// [`Context::on_device`] for operands of one shape.
    pub(crate) fn elementwise_on_device<'a>(
        &self,
        operation: Operation,
        operands: impl IntoIterator<Item = &'a Tensor> + Clone,
    ) -> Option<Result<Tensor>> {
        let order = operands.clone().into_iter().find(|tensor| tensor.gpu().is_some())?.order();
        let labels = Vec::from_iter(0..order as Label);
        self.on_device(operation, &Vec::from_iter(operands.into_iter().map(|tensor| (tensor, &labels[..]))))
    }

    fn kernels(&self, gpu: &Gpu) -> Kernels {
        Kernels::new(&self.limit.map_or_else(|| gpu.clone(), |bytes| gpu.within(bytes.max(ALWAYS_ALLOWED))), self)
    }

    fn ensure_may_use(&self, gpu: &Gpu, tensor: &Tensor) -> Result<()> {
        match tensor.gpu() {
            Some(own) if own != gpu => Err(Error::usage("the operands lie on different GPUs or streams")),
            None if self.gpu.is_none() && !tensor.goes_anywhere() => {
                Err(Error::usage("the operands lie on different devices, cuda and cpu: move them to one with `to`"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn placed(&self, gpu: &Gpu, tensor: &Tensor) -> Result<GpuTensor> {
        self.ensure_may_use(gpu, tensor)?;
        tensor.resident().map_or_else(|| Kernels::new(gpu, self).upload(tensor), |own| Ok(own.tensor.clone()))
    }

    fn run_on(&self, gpu: &Gpu, operation: Operation, operands: &[Labelled]) -> Result<Tensor> {
        let labels = || operands.iter().map(|(_, labels)| *labels);
        let Some(obstacle) = operation.obstacle(operands) else {
            let (kernels, dtype) = (self.kernels(gpu), crate::kernel::operand::common_type(operands));
            let placed = |(tensor, _): &Labelled| kernels.cast(&self.placed(gpu, tensor)?, dtype);
            let tensors = operands.iter().map(placed).collect::<Result<Vec<_>>>()?;
            return Ok(operation.on_gpu(&kernels, &Vec::from_iter(tensors.iter().zip(labels())))?.on(gpu));
        };
        operands.iter().try_for_each(|(tensor, _)| self.ensure_may_use(gpu, tensor))?;
        self.remark(obstacle);
        let fetched = operands.iter().map(|(tensor, _)| tensor.to(crate::Device::Cpu)).collect::<Result<Vec<_>>>()?;
        let on_host = Self { gpu: None, limit: None, ..self.clone() };
        let result = operation.on_cpu(&on_host, &Vec::from_iter(fetched.iter().zip(labels())))?;
        if Tensor::fits_gpu(result.shape()) { result.to_gpu(gpu) } else { Ok(result) }
    }

    /// [`Context::add_block`] for a dense sum on a GPU.
    pub(crate) fn add_block_on(&self, gpu: &Gpu, sum: &mut Tensor, origin: &[u64], block: &Tensor) -> Result<()> {
        let (kernels, dtype) = (self.kernels(gpu), sum.dtype().promote(block.dtype()));
        if unsuitable(&[], dtype).is_some() {
            let mut fetched = sum.to(crate::Device::Cpu)?;
            Self::new().add_block(&mut fetched, origin, &block.to(crate::Device::Cpu)?)?;
            return fetched.to_gpu(gpu).map(|added| *sum = added);
        }
        let block = kernels.cast(&self.placed(gpu, block)?, dtype)?;
        let is_shared = sum.has_clones() || sum.resident().is_none_or(|own| own.tensor.values.is_shared());
        let whole = kernels.writable(&self.placed(gpu, sum)?, dtype, is_shared)?;
        kernels.add_block(&whole, origin, &block)?;
        *sum = whole.on(gpu);
        Ok(())
    }
}
