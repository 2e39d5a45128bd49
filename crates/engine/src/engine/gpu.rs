//! The backend for one GPU. A step on tensors that a GPU cannot hold runs on the CPU, and says so.

use std::ops::Range;
use std::sync::PoisonError;

use goalc_base::Result;
use goalc_device::Gpu;
use goalc_planner::Plan;
use goalc_planner::ir::graph::{Graph, NodeId};
use goalc_tensor::kernel::cuda::{GpuTensor, Kernels, unsuitable};
use goalc_tensor::kernel::sweep::Sweep;
use goalc_tensor::kernel::{Comparison, Support};
use goalc_tensor::storage::forms::dense::row_major;
use goalc_tensor::{Context, DType, Function, Label, Tensor};

use super::backend::{Backend, Labelled, Named, Outline};
use super::execute::Finished;
use super::local::Local;
use super::resident::Resident;
use super::{Engine, Evaluation, execute};

/// What a step may take under any limit. The GPU's workspace does not shrink with the tiniest tensors, as plans assume.
const ALWAYS_ALLOWED: u64 = 1 << 20;

const NO_KERNEL: &str = "the GPU has no kernel for it";

#[derive(Clone)]
enum Placed {
    Host(Tensor),
    Gpu(GpuTensor),
}

struct OnGpu {
    kernels: Kernels,
    /// Counts the GPU's work.
    context: Context,
    host: Local,
    drop_below: f64,
    /// The name of the node that is being computed.
    step: String,
    remarks: Vec<String>,
}

impl Engine {
    pub(super) fn run_on_gpu(
        &self,
        plan: &Plan,
        inputs: Named<Tensor>,
        slices: Option<&[Range<u64>]>,
    ) -> Result<Evaluation> {
        let (gpu, context) = (Gpu::open(0)?, Context::new().costs(self.settings.costs));
        let (kernels, host, drop_below) = (Kernels::new(&gpu, &context), self.local(Some(plan)), self.drop_below);
        let mut backend = OnGpu { kernels, context, host, drop_below, step: String::new(), remarks: Vec::new() };
        let inputs = self.resident.place(&backend, inputs)?;
        let finished: Finished<Placed> = execute(&mut backend, plan, inputs, slices, &mut Default::default())?;
        Evaluation::new(finished).try_map(|value| backend.on_host(&value))
    }
}

impl Resident {
    fn place(&self, backend: &OnGpu, inputs: Named<Tensor>) -> Result<Named<Placed>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|(source, _)| inputs.values().any(|tensor| tensor.identity().ptr_eq(source)));
        let mut placed = Named::new();
        for (name, tensor) in inputs {
            let source = tensor.identity();
            let copy = known.iter().find(|known| known.0.ptr_eq(&source)).map(|known| known.1.clone());
            let is_new = copy.is_none();
            let value = copy.map_or_else(|| backend.place(tensor), |copy| Ok(Placed::Gpu(copy)))?;
            if let (Placed::Gpu(copy), true) = (&value, is_new) {
                known.push((source, copy.clone()));
            }
            placed.insert(name, value);
        }
        known.retain(|(source, _)| source.strong_count() > 0);
        Ok(placed)
    }
}

impl OnGpu {
    fn place(&self, tensor: Tensor) -> Result<Placed> {
        match unsuitable(tensor.shape(), tensor.dtype()) {
            None => self.kernels.upload(&tensor).map(Placed::Gpu),
            Some(_) => Ok(Placed::Host(tensor)),
        }
    }

    fn on_host(&self, value: &Placed) -> Result<Tensor> {
        match value {
            Placed::Host(tensor) => Ok(tensor.clone()),
            Placed::Gpu(tensor) => self.kernels.download(tensor),
        }
    }

    /// Runs one of two ways to a result. `obstacle` is why the GPU could not hold it, if its operands do not show that.
    fn either(
        &mut self,
        values: &[&Placed],
        obstacle: Option<&str>,
        on_gpu: &dyn Fn(&Kernels, &[&GpuTensor]) -> Result<GpuTensor>,
        on_cpu: &dyn Fn(&mut Local, &[Tensor]) -> Result<Tensor>,
    ) -> Result<Placed> {
        let (mut tensors, mut obstacle) = (Vec::new(), obstacle);
        for value in values {
            match value {
                Placed::Gpu(tensor) => tensors.push(tensor),
                Placed::Host(tensor) => obstacle = obstacle.or(unsuitable(tensor.shape(), tensor.dtype())),
            }
        }
        match obstacle {
            Some(obstacle) => self.on_cpu(values, obstacle, on_cpu),
            None => on_gpu(&self.kernels, &tensors).map(Placed::Gpu),
        }
    }

    fn on_cpu(
        &mut self,
        values: &[&Placed],
        obstacle: &str,
        on_cpu: &dyn Fn(&mut Local, &[Tensor]) -> Result<Tensor>,
    ) -> Result<Placed> {
        let remark = format!("{} runs on the CPU, because {obstacle}", self.step);
        if !self.step.is_empty() && !self.remarks.contains(&remark) {
            self.remarks.push(remark);
        }
        let tensors = values.iter().map(|value| self.on_host(value)).collect::<Result<Vec<_>>>()?;
        on_cpu(&mut self.host, &tensors).and_then(|result| self.place(result))
    }
}

impl Backend for OnGpu {
    type Value = Placed;

    fn outline(&self, value: &Placed) -> Outline {
        match value {
            Placed::Host(tensor) => self.host.outline(tensor),
            Placed::Gpu(tensor @ GpuTensor { shape, dtype, .. }) => Outline {
                shape: shape.clone(),
                dtype: *dtype,
                dense: tensor.is_dense(),
                stored: tensor.stored(),
                bytes: tensor.bytes(),
                tiles: None,
            },
        }
    }

    fn nnz(&mut self, value: &Placed) -> Result<u64> {
        match value {
            Placed::Host(tensor) => self.host.nnz(tensor),
            Placed::Gpu(tensor) => self.kernels.nnz(tensor),
        }
    }

    fn histogram(&mut self, value: &Placed, mode: usize, bins: usize) -> Result<Vec<u64>> {
        match value {
            Placed::Host(tensor) => self.host.histogram(tensor, mode, bins),
            Placed::Gpu(tensor) => self.kernels.histogram(tensor, mode, bins),
        }
    }

    fn gather(&mut self, value: &Placed) -> Result<Tensor> {
        self.on_host(value)
    }

    fn free_memory(&mut self) -> Result<u64> {
        self.kernels.gpu.room()
    }

    /// The engine asks when a stage has ended, so waiting here charges each stage its own time and errors.
    fn multiply_adds(&mut self) -> Result<u64> {
        self.kernels.gpu.synchronize()?;
        Ok(self.context.multiply_adds() + self.host.multiply_adds()?)
    }

    fn limit(&mut self, bytes: Option<u64>) {
        self.kernels.gpu = self.kernels.gpu.within(bytes.map_or(u64::MAX, |bytes| bytes.max(ALWAYS_ALLOWED)));
        self.host.limit(bytes);
    }

    fn remarks(&mut self) -> Vec<String> {
        std::mem::take(&mut self.remarks)
    }

    fn anticipate(&mut self, graph: &Graph, node: NodeId) {
        self.step = graph.name(node);
    }

    fn constant(&mut self, value: Tensor) -> Result<Placed> {
        self.place(value)
    }

    fn zeros(&mut self, shape: &[u64], dtype: DType, dense: bool) -> Result<Placed> {
        match unsuitable(shape, dtype) {
            Some(_) => self.host.zeros(shape, dtype, dense).map(Placed::Host),
            None if dense => self.kernels.dense(shape, dtype, &row_major(shape.len()), true).map(Placed::Gpu),
            None => Ok(Placed::Gpu(GpuTensor::zeros(shape, dtype))),
        }
    }

    fn cast(&mut self, value: &Placed, dtype: DType) -> Result<Placed> {
        match (value, unsuitable(&[], dtype)) {
            (Placed::Gpu(tensor), None) => self.kernels.cast(tensor, dtype).map(Placed::Gpu),
            _ => self.place(self.on_host(value)?.cast(dtype)?),
        }
    }

    fn compact(&mut self, value: &Placed) -> Result<Placed> {
        match value {
            Placed::Host(tensor) => self.host.compact(tensor).map(Placed::Host),
            Placed::Gpu(tensor) => self.kernels.compact(tensor).map(Placed::Gpu),
        }
    }

    fn prune(&mut self, value: &Placed) -> Result<Placed> {
        let least = self.drop_below;
        self.either(&[value], None, &|gpu, x| gpu.prune(x[0], least), &|cpu, x| cpu.prune(&x[0]))
    }

    fn slice(&mut self, value: &Placed, mode: usize, range: Range<u64>) -> Result<Placed> {
        match value {
            Placed::Host(tensor) => self.place(tensor.slice(mode, range)?),
            Placed::Gpu(tensor) => self.kernels.slice(tensor, mode, range).map(Placed::Gpu),
        }
    }

    fn concatenate(&mut self, pieces: &[Placed], mode: usize) -> Result<Placed> {
        let extent = pieces.iter().map(|piece| self.outline(piece).shape[mode]).sum();
        let (pieces, obstacle) = (Vec::from_iter(pieces), unsuitable(&[extent], DType::F64));
        self.either(&pieces, obstacle, &|gpu, x| gpu.concatenate(x, mode), &|cpu, x| cpu.concatenate(x, mode))
    }

    fn add_block(&mut self, whole: &mut Placed, origin: &[u64], piece: &Placed) -> Result<()> {
        match (whole, piece) {
            (Placed::Gpu(whole), Placed::Gpu(piece)) => self.kernels.add_block(whole, origin, piece),
            (Placed::Host(whole), _) => {
                self.on_host(piece).and_then(|piece| self.host.add_block(whole, origin, &piece))
            }
            (Placed::Gpu(_), Placed::Host(_)) => unreachable!("a piece has its whole's type, and no larger extents"),
        }
    }

    fn broadcast(&mut self, (value, labels): Labelled<Placed>, out: &[Label], shape: &[u64]) -> Result<Placed> {
        self.either(
            &[value],
            unsuitable(shape, DType::F64),
            &|gpu, x| gpu.broadcast(x[0], labels, out, shape),
            &|cpu, x| cpu.broadcast((&x[0], labels), out, shape),
        )
    }

    fn product(&mut self, operands: &[Labelled<Placed>], out: &[Label], drops: bool) -> Result<Placed> {
        let (values, labels): (Vec<&Placed>, Vec<&[Label]>) = operands.iter().copied().unzip();
        let least = if drops { self.drop_below } else { 0.0 };
        self.either(
            &values,
            None,
            &|gpu, x| gpu.prune(&gpu.product(&Vec::from_iter(x.iter().copied().zip(labels.clone())), out)?, least),
            &|cpu, x| cpu.product(&Vec::from_iter(x.iter().zip(labels.clone())), out, drops),
        )
    }

    fn sweep(&mut self, sweep: &Sweep, operands: &[Labelled<Placed>], out: &[Label]) -> Result<Placed> {
        let (values, labels): (Vec<&Placed>, Vec<&[Label]>) = operands.iter().copied().unzip();
        self.on_cpu(&values, NO_KERNEL, &|cpu, x| cpu.sweep(sweep, &Vec::from_iter(x.iter().zip(labels.clone())), out))
    }

    fn scale(&mut self, value: &Placed, factor: f64) -> Result<Placed> {
        self.either(&[value], None, &|gpu, x| gpu.scale(x[0], factor), &|cpu, x| cpu.scale(&x[0], factor))
    }

    fn sum(&mut self, terms: &[Placed]) -> Result<Placed> {
        self.either(&Vec::from_iter(terms), None, &|gpu, x| gpu.sum(x), &|cpu, x| cpu.sum(x))
    }

    fn divide(&mut self, numerator: &Placed, denominator: &Placed) -> Result<Placed> {
        self.either(&[numerator, denominator], None, &|gpu, x| gpu.divide(x[0], x[1]), &|cpu, x| {
            cpu.divide(&x[0], &x[1])
        })
    }

    fn compare(&mut self, comparison: Comparison, left: &Placed, right: &Placed, support: Support) -> Result<Placed> {
        self.either(&[left, right], None, &|gpu, x| gpu.compare(comparison, x[0], x[1], support), &|cpu, x| {
            cpu.compare(comparison, &x[0], &x[1], support)
        })
    }

    fn apply(&mut self, function: Function, value: &Placed) -> Result<Placed> {
        let obstacle = (!Kernels::has(function)).then_some(NO_KERNEL);
        self.either(&[value], obstacle, &|gpu, x| gpu.apply(function, x[0], false), &|cpu, x| {
            cpu.apply(function, &x[0])
        })
    }

    fn apply_to_nonzeros(&mut self, function: Function, value: &Placed) -> Result<Placed> {
        let obstacle = (!Kernels::has(function)).then_some(NO_KERNEL);
        self.either(&[value], obstacle, &|gpu, x| gpu.apply(function, x[0], true), &|cpu, x| {
            cpu.apply_to_nonzeros(function, &x[0])
        })
    }
}
