//! Sends an operation of a [`Context`] to the GPU that its operands lie on.
//!
//! If the GPU has no kernel for it, the operands are fetched, the CPU computes, and the result is sent back. The context
//! then keeps a remark that says why.

use goalc_base::{Error, Result};
use goalc_device::Gpu;

use super::elementwise::function_of;
use super::kernels::Kernels;
use super::source::has_kernel;
use super::tensor::GpuTensor;
use super::transfer::unsuitable;
use crate::kernel::operand::common_type;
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
        operands.iter().find_map(|(tensor, _)| unsuitable(tensor.shape())).or(match self {
            Self::Broadcast(_, shape) => unsuitable(shape),
            Self::Apply(function, support) => {
                let dtype = operands[0].0.dtype().promote(function.result_type(operands[0].0.dtype()));
                (!has_kernel(&function_of(function, support), dtype)).then_some(NO_KERNEL)
            }
            Self::Sweep(sweep, _) => (!has_kernel(&sweep.formula, sweep.dtype)).then_some(NO_KERNEL),
            _ => None,
        })
    }

    fn on_gpu(self, kernels: &Kernels, operands: &[(&GpuTensor, &[Label])], dtype: DType) -> Result<GpuTensor> {
        let ((first, labels), last, least) = (operands[0], operands[operands.len() - 1].0, kernels.context.least);
        match self {
            Self::Product(out) => kernels.prune(kernels.product(operands, out)?, least),
            Self::Sweep(sweep, out) => {
                let operands = operands.iter().map(|(tensor, labels)| kernels.diagonal(tensor, labels));
                Ok(kernels.sweep(sweep, &operands.collect::<Result<Vec<_>>>()?, out)?.arranged(out))
            }
            Self::Broadcast(out, shape) => kernels.broadcast(first, labels, out, shape),
            Self::Sum => kernels.sum(&Vec::from_iter(operands.iter().map(|operand| operand.0)), dtype),
            Self::Divide => kernels.divide(first, last),
            Self::Compare(comparison, support) => kernels.compare(comparison, first, last, support),
            Self::Scale(factor) => kernels.scale(first, factor),
            Self::Prune => kernels.prune(first.clone(), least),
            Self::Apply(function, support) => kernels.apply(function, first, support),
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
            let tensors = operands.iter().map(|(tensor, _)| self.placed(gpu, tensor)).collect::<Result<Vec<_>>>()?;
            let placed = Vec::from_iter(tensors.iter().zip(labels()));
            return Ok(operation.on_gpu(&self.kernels(gpu), &placed, common_type(operands))?.on(gpu));
        };
        operands.iter().try_for_each(|(tensor, _)| self.ensure_may_use(gpu, tensor))?;
        self.remark(obstacle);
        let fetched = operands.iter().map(|(tensor, _)| tensor.to(crate::Device::Cpu)).collect::<Result<Vec<_>>>()?;
        let on_host = Self { gpu: None, limit: None, ..self.clone() };
        let result = operation.on_cpu(&on_host, &Vec::from_iter(fetched.iter().zip(labels())))?;
        if Tensor::fits_gpu(result.shape()) { result.to_gpu(gpu) } else { Ok(result) }
    }

    /// A sum with coefficients in one pass, if all terms are dense and lie on a GPU. Each label of `out` must be in one.
    pub(crate) fn combine_on_device(
        &self,
        terms: &[(f64, Labelled)],
        out: &[Label],
        dtype: DType,
    ) -> Option<Result<Tensor>> {
        let gpu = terms.first()?.1.0.gpu()?;
        let suits = |(_, (tensor, _)): &(f64, Labelled)| tensor.gpu() == Some(gpu) && tensor.is_dense();
        let sum = || {
            let kernels = self.kernels(gpu);
            let term = |&(coefficient, (tensor, labels)): &(f64, Labelled)| {
                Ok((coefficient, kernels.diagonal(&self.placed(gpu, tensor)?, labels)?))
            };
            Ok(kernels.combine(&terms.iter().map(term).collect::<Result<Vec<_>>>()?, out, dtype)?.arranged(out).on(gpu))
        };
        terms.iter().all(suits).then(sum)
    }

    /// [`Context::add_block`] for a dense sum on a GPU.
    pub(crate) fn add_block_on(&self, gpu: &Gpu, sum: &mut Tensor, origin: &[u64], block: &Tensor) -> Result<()> {
        let (kernels, dtype) = (self.kernels(gpu), sum.dtype().promote(block.dtype()));
        let block = self.placed(gpu, block)?;
        let is_shared = sum.has_clones() || sum.resident().is_none_or(|own| own.tensor.values.is_shared());
        let whole = kernels.writable(&self.placed(gpu, sum)?, dtype, is_shared)?;
        kernels.add_block(&whole, origin, &block)?;
        *sum = whole.on(gpu);
        Ok(())
    }
}
