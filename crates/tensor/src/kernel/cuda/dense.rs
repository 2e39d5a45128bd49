//! Strided loops over dense tensors: maps, counts and sums.

use goalc_base::Result;
use goalc_device::DeviceArray;
use goalc_device::launch::{Grid, THREADS};

use super::axes::{Axes, Axis, blocked, merged};
use super::kernels::{DENSE, Kernels};
use super::operand::Operand;
use super::tensor::{Form, GpuTensor};
use crate::storage::forms::dense::{row_major, strides_for, volume};
use crate::{DType, Label};

type Loops = Axes<3, 36>;

/// The points that a block of `map` takes.
const TILE: usize = 4 * THREADS;
/// Long sums are split until there are this many threads, which fill the largest GPUs twice.
const ENOUGH_THREADS: usize = 1 << 19;
/// The fewest terms for each lane of a split sum. With fewer, adding the partial sums would cost more than it saves.
const FEWEST_TERMS: usize = 64;

/// As in `dense.cu`.
#[derive(Clone, Copy)]
pub enum Map {
    Copy,
    /// Zero in place of infinities and NaN.
    Finite,
    Add,
    Divide,
    Scale,
    Prune,
    Compare,
    CompareNonzeros,
    Abs,
    Sqrt,
    Rsqrt,
    Exp,
    Log,
    Tanh,
    Relu,
    Nonzero,
    Sigmoid,
}

/// The loops over tensors of one shape, in the order in which the first lies.
fn loops_over(tensors: [Option<&GpuTensor>; 3], first: &GpuTensor) -> Vec<Axis<3>> {
    let axis =
        |mode: usize| (first.shape[mode], tensors.map(|tensor| tensor.map_or(0, |tensor| tensor.strides()[mode])));
    merged(first.layout().into_iter().rev().map(axis))
}

impl Kernels {
    /// A new tensor, packed in the order `layout`.
    pub fn dense(&self, shape: &[u64], dtype: DType, layout: &[usize], is_zeroed: bool) -> Result<GpuTensor> {
        let bytes = (volume(shape) * dtype.size() as f64) as usize;
        let values = if is_zeroed { self.gpu.zeroed(bytes) } else { self.gpu.allocate(bytes) }?;
        Ok(GpuTensor::new(shape, dtype, values, Form::Dense { strides: strides_for(shape, layout) }))
    }

    pub(super) fn map_into(
        &self,
        result: &GpuTensor,
        (op, number): (Map, f64),
        a: &GpuTensor,
        b: Option<&GpuTensor>,
    ) -> Result<()> {
        let loops = Loops::new(&blocked(loops_over([Some(result), Some(a), b], result), 1 + usize::from(b.is_some())))?;
        let (b, grid) = (b.map_or(DeviceArray::null(), |b| b.values.clone()), Grid::tiles(loops.volume, TILE));
        self.gpu.launch(
            DENSE.of(a.dtype.name()),
            "map",
            grid,
            &[&loops, &(op as u64), &number, &a.values, &b, &result.values],
        )
    }

    /// An elementwise operation. The result has the layout of the operand with more distinct elements.
    pub(super) fn map(&self, op: (Map, f64), a: &GpuTensor, b: Option<&GpuTensor>) -> Result<GpuTensor> {
        let larger = b.filter(|b| b.distinct().stored() > a.distinct().stored()).unwrap_or(a);
        let result = self.dense(&a.shape, a.dtype, &larger.layout(), false)?;
        self.map_into(&result, op, a, b).map(|()| result)
    }

    /// The same dense tensor, packed in the order `layout`.
    pub(super) fn packed(&self, tensor: &GpuTensor, layout: &[usize]) -> Result<GpuTensor> {
        let (shape, wanted) = (&tensor.shape, strides_for(&tensor.shape, layout));
        if (0..shape.len()).all(|mode| shape[mode] == 1 || tensor.strides()[mode] == wanted[mode]) {
            return Ok(tensor.clone());
        }
        let copy = self.dense(shape, tensor.dtype, layout, false)?;
        self.map_into(&copy, (Map::Copy, 0.0), tensor, None)?;
        Ok(GpuTensor { properties: tensor.properties.clone(), ..copy })
    }

    /// The same tensor in memory of its own.
    pub fn copied(&self, tensor: &GpuTensor) -> Result<GpuTensor> {
        Ok(tensor.with_distinct(self.map((Map::Copy, 0.0), &tensor.distinct(), None)?))
    }

    /// A dense tensor of this type to add to in place. It is copied if it repeats elements or `is_shared`.
    pub(super) fn writable(&self, tensor: &GpuTensor, dtype: DType, is_shared: bool) -> Result<GpuTensor> {
        let tensor = &self.cast(tensor, dtype)?;
        match is_shared || tensor.strides().contains(&0) {
            true => self.map((Map::Copy, 0.0), tensor, None),
            false => Ok(tensor.with_values(dtype, tensor.values.clone())),
        }
    }

    pub fn reshaped(&self, tensor: &GpuTensor, shape: &[u64]) -> Result<GpuTensor> {
        let packed = self.packed(tensor, &row_major(tensor.shape.len()))?;
        Ok(packed.view(shape, 0, strides_for(shape, &row_major(shape.len()))))
    }

    /// The number of nonzeros, and whether all values are finite. This waits for the GPU, and keeps both.
    fn survey(&self, tensor: &GpuTensor) -> Result<(u64, bool)> {
        let (distinct, counts) = (tensor.distinct(), self.gpu.zeroed::<u64>(2)?);
        let loops = Loops::new(&loops_over([None, Some(&distinct), None], &distinct))?;
        let grid = Grid::tiles(loops.volume.min(4 * ENOUGH_THREADS), TILE);
        self.gpu.launch(DENSE.of(tensor.dtype.name()), "survey", grid, &[&loops, &distinct.values, &counts])?;
        let (counts, repeats) = (self.gpu.download(&counts)?, tensor.stored() / distinct.stored().max(1));
        let properties = &tensor.properties;
        Ok((
            *properties.nonzeros.get_or_init(|| counts[0] * repeats),
            *properties.finite.get_or_init(|| counts[1] == 0),
        ))
    }

    pub fn nnz(&self, tensor: &GpuTensor) -> Result<u64> {
        tensor.properties.nonzeros.get().map_or_else(|| Ok(self.survey(tensor)?.0), |known| Ok(*known))
    }

    pub fn is_finite(&self, tensor: &GpuTensor) -> Result<bool> {
        tensor.properties.finite.get().map_or_else(|| Ok(self.survey(tensor)?.1), |known| Ok(*known))
    }

    /// The einsum of one dense operand or two, by plain loops, which add in the same order every time.
    pub(super) fn sum_products(&self, a: &Operand, b: Option<&Operand>, out: &[Label]) -> Result<Operand> {
        if let Some(larger) = b.filter(|b| b.tensor.stored() > a.tensor.stored()) {
            return self.sum_products(larger, Some(a), out);
        }
        let all = [b.map_or(Vec::new(), |b| b.labels_where(|label| !a.has(label))), a.labels_where(|_| true)].concat();
        let (labels, summed): (Vec<Label>, Vec<Label>) = all.iter().partition(|label| out.contains(label));
        let extent = |label: Label| if a.has(label) { a.extent(label) } else { b.map_or(1, |b| b.extent(label)) };
        let (shape, dtype) = (Vec::from_iter(labels.iter().map(|&label| extent(label))), a.tensor.dtype);
        let result = Operand { tensor: self.dense(&shape, dtype, &row_major(shape.len()), false)?, labels };
        let axis =
            |&label: &Label| (extent(label), [Some(&result), Some(a), b].map(|x| x.map_or(0, |x| x.stride(label))));
        let [kept, summed] = [&result.labels, &summed].map(|labels| blocked(merged(labels.iter().rev().map(axis)), 2));
        let step = |axes: &[Axis<3>]| {
            axes.iter().map(|axis| axis.1[1]).filter(|&stride| stride > 0).min().unwrap_or(usize::MAX)
        };
        let sums_lie_close = step(&summed) < step(&kept);
        let (kept, summed) = (Loops::new(&kept)?, Loops::new(&summed)?);
        let lanes = if sums_lie_close { summed.volume.div_ceil(4).next_power_of_two().min(32) } else { 1 };
        let wanted_layers = ENOUGH_THREADS.div_ceil(kept.volume * lanes);
        let span = summed.volume.div_ceil(wanted_layers).max(FEWEST_TERMS * lanes);
        let layers = summed.volume.div_ceil(span);
        let layered = [layers as u64, kept.volume as u64];
        let partial = (layers > 1).then(|| self.dense(&layered, dtype, &[0, 1], false)).transpose()?;
        let (target, right) =
            (partial.as_ref().unwrap_or(&result.tensor), b.map_or(DeviceArray::null(), |b| b.tensor.values.clone()));
        self.gpu.launch(
            DENSE.of(dtype.name()),
            "sum_products",
            Grid::each(layers * kept.volume * lanes),
            &[&kept, &summed, &lanes, &span, &a.tensor.values, &right, &target.values],
        )?;
        self.context.count(b.map_or(0, |_| (kept.volume * summed.volume) as u64));
        let Some(tensor) = partial else { return Ok(result) };
        let values = self.sum_products(&Operand { tensor, labels: vec![0, 1] }, None, &[1])?.tensor.values;
        Ok(result.with(GpuTensor { values, ..result.tensor.clone() }))
    }
}
