//! The backend for one process: each kernel runs where its operands lie, on a GPU or on the current rayon pool.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;
use goalc_planner::ir::graph::{Graph, Node, NodeId, Op};
use goalc_planner::plan::Steps;
use goalc_planner::plan::fusion::Kernel;
use goalc_tensor::kernel::sweep::Sweep;
use goalc_tensor::kernel::{Comparison, Support};
use goalc_tensor::storage::memory;
use goalc_tensor::storage::memory::pool::{Loan, Pool};
use goalc_tensor::{Context, DType, Device, Form, Function, Label, Symmetry, Tensor};

use super::backend::{Backend, Identity, Labelled, Outline, Tiling};
use super::fallbacks::Fallbacks;
use super::operation::plain_coefficients;

/// The most that the pool keeps. Under a memory limit it is emptied whenever an array needs its room.
const POOL_BYTES: f64 = 256e6;

pub(crate) struct Local {
    exact: Context,
    drop_below: f64,
    pool: Loan,
    /// Whether a stage waits for the GPU when it ends, so that it is charged its own time.
    #[cfg(feature = "cuda")]
    waits: bool,
    fallbacks: Fallbacks,
}

impl Local {
    pub fn new(exact: Context, drop_below: f64, pool: &Arc<Pool>, steps: Option<&Steps>) -> Self {
        let spare = steps.map_or(POOL_BYTES, |steps| steps.settings.budget() / 2.0);
        let exact = exact.seek_symmetry(steps.is_some_and(|steps| steps.settings.tiles && !steps.settings.for_gpu));
        Self {
            exact,
            drop_below,
            pool: pool.lend(spare.min(POOL_BYTES) as usize),
            #[cfg(feature = "cuda")]
            waits: false,
            fallbacks: Fallbacks::default(),
        }
    }

    /// Makes constants and new tensors on this GPU.
    #[cfg(feature = "cuda")]
    pub fn on_gpu(self, gpu: &goalc_device::Gpu, waits: bool) -> Self {
        Self { exact: self.exact.on_gpu(gpu).seek_symmetry(false), waits, ..self }
    }

    fn dropping(&self) -> Context {
        self.exact.clone().drop_below(self.drop_below)
    }
}

impl Backend for Local {
    type Value = Tensor;

    fn identity(value: &Tensor) -> Identity {
        value.identity()
    }

    fn outline(&self, value: &Tensor) -> Outline {
        let (shape, dtype) = (value.shape().to_vec(), value.dtype());
        let tiles = value.tile_map().cloned();
        Outline {
            shape,
            dtype,
            dense: value.is_dense(),
            stored: value.stored(),
            bytes: value.bytes(),
            tiles,
            is_estimate: false,
        }
    }

    fn prepare(&mut self, name: &str, value: &Tensor, symmetry: Option<&Symmetry>, tiling: Tiling) -> Result<Tensor> {
        let checked = symmetry.map(|symmetry| value.named_with_symmetry(name, symmetry)).transpose()?;
        match (tiling, checked) {
            // A GPU stores every element, but makes use of the symmetry.
            #[cfg(feature = "cuda")]
            (_, Some(checked)) if self.exact.gpu.is_some() && (value.is_dense() || value.is_tiled()) => Ok(checked),
            (Tiling::Undone, _) => value.untiled(),
            (_, Some(checked)) => Ok(checked),
            (Tiling::Kept, None) => Ok(value.clone()),
            // Where there is no room for the tiles, the given form serves too.
            (Tiling::Sought, None) => Ok(value.found_tiles().ok().flatten().unwrap_or_else(|| value.clone())),
        }
    }

    fn are_finite(&mut self, values: &[&Tensor]) -> Result<bool> {
        Ok(values.iter().all(|value| value.is_finite()))
    }

    fn is_mapped(&self, value: &Tensor) -> bool {
        value.is_mapped()
    }

    fn loaded(&mut self, value: &Tensor) -> Result<Tensor> {
        value.loaded()
    }

    fn on_tiles(&mut self, node: &Node, operands: &[Labelled<Tensor>], _: &[u64]) -> Result<Option<Tensor>> {
        match (plain_coefficients(&node.op), &node.op, operands) {
            (Some(coefficients), ..) => {
                let terms = coefficients.into_iter().zip(operands.iter().copied());
                self.exact.sum_tiles(&Vec::from_iter(terms), &node.modes(), node.dtype)
            }
            (_, Op::Divide, &[numerator, denominator]) => {
                self.exact.divide_tiles([numerator, denominator], &node.modes(), node.dtype)
            }
            _ => Ok(None),
        }
    }

    fn nnz(&mut self, value: &Tensor) -> Result<u64> {
        Ok(value.nnz())
    }

    fn histogram(&mut self, value: &Tensor, mode: usize, bins: usize) -> Result<Vec<u64>> {
        value.histogram(mode, bins)
    }

    fn gather(&mut self, value: &Tensor) -> Result<Tensor> {
        value.to(Device::Cpu)
    }

    fn free_memory(&mut self) -> Result<u64> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = &self.exact.gpu {
            return gpu.room();
        }
        Ok(memory::recently_available())
    }

    fn multiply_adds(&mut self) -> Result<u64> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.exact.gpu.as_ref().filter(|_| self.waits) {
            gpu.synchronize()?;
        }
        Ok(self.exact.multiply_adds())
    }

    fn limit(&mut self, bytes: Option<u64>) {
        self.exact = self.exact.clone().memory_limit(bytes.unwrap_or(u64::MAX));
    }

    fn release(&mut self, value: Tensor) {
        value.into_dense_array().into_iter().for_each(|array| self.pool.take_back(array));
    }

    fn remarks(&mut self) -> Vec<String> {
        self.fallbacks.note(self.exact.take_obstacles());
        std::mem::take(&mut self.fallbacks.remarks)
    }

    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    fn anticipate(&mut self, graph: &Graph, node: NodeId) {
        #[cfg(feature = "cuda")]
        if self.exact.gpu.is_some() {
            self.fallbacks.note(self.exact.take_obstacles());
            self.fallbacks.step = Some(graph.name(node));
        }
    }

    fn constant(&mut self, value: Tensor) -> Result<Tensor> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.exact.gpu.as_ref().filter(|_| Tensor::fits_gpu(value.shape())) {
            return value.to_gpu(gpu);
        }
        Ok(value)
    }

    fn zeros(&mut self, shape: &[u64], dtype: DType, dense: bool) -> Result<Tensor> {
        self.constant(Tensor::zeros(shape, dtype))?.into_form(if dense { Form::Dense } else { Form::Coordinates })
    }

    fn cast(&mut self, value: &Tensor, dtype: DType) -> Result<Tensor> {
        value.cast(dtype)
    }

    fn compact(&mut self, value: &Tensor) -> Result<Tensor> {
        value.compact()
    }

    fn prune(&mut self, value: &Tensor) -> Result<Tensor> {
        self.dropping().prune(value)
    }

    fn slice(&mut self, value: &Tensor, mode: usize, range: Range<u64>) -> Result<Tensor> {
        value.slice(mode, range)
    }

    fn concatenate(&mut self, pieces: &[Tensor], mode: usize) -> Result<Tensor> {
        let pieces = pieces.iter().map(|piece| self.constant(piece.clone())).collect::<Result<Vec<_>>>()?;
        Tensor::concatenate(&pieces, mode)
    }

    fn add_block(&mut self, whole: &mut Tensor, origin: &[u64], piece: &Tensor) -> Result<()> {
        self.exact.add_block(whole, origin, piece)
    }

    fn broadcast(&mut self, value: Labelled<Tensor>, out: &[Label], shape: &[u64]) -> Result<Tensor> {
        self.exact.broadcast(value, out, shape)
    }

    fn product(&mut self, operands: &[Labelled<Tensor>], out: &[Label], drops: bool) -> Result<Tensor> {
        let context = if drops { &self.dropping() } else { &self.exact };
        match *operands {
            [only] => context.reduce(only, out),
            [a, b] => context.contract(a, b, out),
            _ => context.fused(operands[0], &operands[1..], out),
        }
    }

    fn sweep(&mut self, sweep: &Sweep, operands: &[Labelled<Tensor>], out: &[Label]) -> Result<Tensor> {
        self.exact.sweep(sweep, operands, out)
    }

    fn fused(&mut self, kernel: &Kernel, inputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        match kernel {
            _ if inputs.iter().any(|input| input.device() != Device::Cpu) => Ok(None),
            Kernel::Chain(chain) => self.exact.chain(chain, inputs),
            Kernel::ProductOutside(labels, out) => {
                let operands = std::array::from_fn(|operand| (&inputs[operand], &labels[operand][..]));
                Ok(self.exact.product_outside(operands, out)?.map(|product| vec![product]))
            }
        }
    }

    fn scale(&mut self, value: &Tensor, factor: f64) -> Result<Tensor> {
        self.exact.scale(value, factor)
    }

    fn sum(&mut self, terms: &[Tensor]) -> Result<Tensor> {
        self.exact.sum(terms)
    }

    fn divide(&mut self, numerator: &Tensor, denominator: &Tensor) -> Result<Tensor> {
        self.exact.divide(numerator, denominator)
    }

    fn compare(&mut self, comparison: Comparison, left: &Tensor, right: &Tensor, support: Support) -> Result<Tensor> {
        self.exact.compare(comparison, left, right, support)
    }

    fn apply(&mut self, function: Function, value: &Tensor) -> Result<Tensor> {
        self.exact.apply(function, value)
    }

    fn apply_to_nonzeros(&mut self, function: Function, value: &Tensor) -> Result<Tensor> {
        self.exact.apply_to_nonzeros(function, value)
    }
}
