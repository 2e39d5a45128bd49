//! Makes tensors on a GPU, changes their form, and takes them apart and joins them.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;
use goalc_device::DeviceArray;
use goalc_device::launch::Grid;

use super::kernels::{Kernels, LISTS, MOST_ENTRIES, VALUES, entry_count};
use super::lists::{Indices, Marks, Mode};
use super::operand::Operand;
use super::sparsity::Sparsity;
use super::tensor::{GpuTensor, List};
use crate::kernel::sweep::{Binary, Constant, Formula};
use crate::storage::element::with_type;
use crate::storage::forms::dense::{row_major, strides_for, volume};
use crate::storage::tensor::{DENSE_FROM, SPARSE_BELOW};
use crate::storage::views::picked;
use crate::{DType, Label, Tensor};

/// The threads that count an array's values. They fill the largest GPUs, and add few totals.
const SURVEY_THREADS: usize = 1 << 19;

impl Kernels {
    /// A new dense tensor, packed in the order `layout`.
    pub(super) fn dense(&self, shape: &[u64], dtype: DType, layout: &[usize], is_zeroed: bool) -> Result<GpuTensor> {
        let bytes = (volume(shape) * dtype.size() as f64) as usize;
        let values = if is_zeroed { self.gpu.zeroed(bytes) } else { self.gpu.allocate(bytes) }?;
        Ok(GpuTensor::strided(shape, dtype, values, strides_for(shape, layout)))
    }

    /// A new sparse tensor, whose values are arbitrary until they are written.
    pub(super) fn blocks(&self, sparsity: &Arc<Sparsity>, block: &[u64], dtype: DType) -> Result<GpuTensor> {
        let values = self.gpu.allocate((sparsity.len as f64 * volume(block) * dtype.size() as f64) as usize)?;
        Ok(GpuTensor::on_entries(sparsity.clone(), block, dtype, values))
    }

    /// One value everywhere. Zeros are a list without entries.
    pub(super) fn filled(&self, shape: &[u64], dtype: DType, value: Constant) -> Result<GpuTensor> {
        match value.is_zero() {
            true => self.upload(&Tensor::zeros(shape, dtype)),
            false => self.upload(&with_type!(dtype, T => Tensor::filled(shape, value.to::<T>()))),
        }
    }

    /// A dense tensor in new memory, packed in the order `layout`.
    fn repacked(&self, tensor: &GpuTensor, dtype: DType, layout: &[usize]) -> Result<GpuTensor> {
        let copy = self.dense(&tensor.shape, dtype, layout, !tensor.is_dense())?;
        self.write_block(&copy, tensor, None).map(|()| copy)
    }

    /// The same dense tensor, packed in the order `layout`.
    pub(super) fn packed(&self, tensor: &GpuTensor, layout: &[usize]) -> Result<GpuTensor> {
        let (shape, wanted) = (&tensor.shape, strides_for(&tensor.shape, layout));
        if (0..shape.len()).all(|mode| shape[mode] == 1 || tensor.strides[mode] == wanted[mode]) {
            return Ok(tensor.clone());
        }
        Ok(GpuTensor { properties: tensor.properties.clone(), ..self.repacked(tensor, tensor.dtype, layout)? })
    }

    /// The same tensor, dense, and packed in the order `layout` if it was sparse.
    pub(super) fn densified(&self, tensor: &GpuTensor, layout: &[usize]) -> Result<GpuTensor> {
        if tensor.is_dense() { Ok(tensor.clone()) } else { self.repacked(tensor, tensor.dtype, layout) }
    }

    /// The same form in memory of its own, with values of this type.
    pub fn copied(&self, tensor: &GpuTensor, dtype: DType) -> Result<GpuTensor> {
        let distinct = tensor.distinct();
        Ok(tensor.with_distinct(self.repacked(&distinct, dtype, &distinct.layout())?))
    }

    pub fn cast(&self, tensor: &GpuTensor, dtype: DType) -> Result<GpuTensor> {
        if dtype == tensor.dtype { Ok(tensor.clone()) } else { self.copied(tensor, dtype) }
    }

    /// A dense tensor of this type to add to in place. It is copied if it repeats elements or `is_shared`.
    pub(super) fn writable(&self, tensor: &GpuTensor, dtype: DType, is_shared: bool) -> Result<GpuTensor> {
        match is_shared || dtype != tensor.dtype || tensor.strides.contains(&0) {
            true => self.repacked(tensor, dtype, &tensor.layout()),
            false => Ok(tensor.with_values(dtype, tensor.values.clone())),
        }
    }

    /// A dense tensor in another shape of the same volume.
    pub fn reshaped(&self, tensor: &GpuTensor, shape: &[u64]) -> Result<GpuTensor> {
        let packed = self.packed(tensor, &row_major(tensor.shape.len()))?;
        Ok(packed.view(shape, 0, strides_for(shape, &row_major(shape.len()))))
    }

    /// Each entry of a sparsity at all points of more modes, the last fastest.
    pub(super) fn crossed(&self, sparsity: &Sparsity, extents: &[u64]) -> Result<Arc<Sparsity>> {
        let (points, null) = (volume(extents), Indices::null());
        let len = entry_count(sparsity.len as f64 * points)?;
        let repeat = |items: &Indices, each: usize, cycle: usize, extent| {
            Ok(Mode { indices: self.fill(LISTS, "repeat", len, &[items, &each, &cycle])?, extent })
        };
        let old = sparsity.modes.iter().map(|mode| repeat(&mode.indices, points as usize, sparsity.len, mode.extent));
        let strides = strides_for(extents, &row_major(extents.len()));
        let new =
            strides.into_iter().zip(extents).map(|(stride, &extent)| repeat(&null, stride, extent as usize, extent));
        Ok(Sparsity::new(len, old.chain(new).collect::<Result<_>>()?, sparsity.is_sorted()))
    }

    /// The same tensor. If it is sparse, all of its modes are listed.
    pub(super) fn without_blocks(&self, tensor: &GpuTensor) -> Result<GpuTensor> {
        let Some(list) = tensor.list.as_ref().filter(|list| list.places.contains(&None)) else {
            return Ok(tensor.clone());
        };
        let (mut places, listed) = (list.places.clone(), list.sparsity.modes.len());
        let block = &tensor.layout()[listed..];
        (listed..).zip(block).for_each(|(place, &mode)| places[mode] = Some(place));
        let list = List { sparsity: self.crossed(&list.sparsity, &picked(&tensor.shape, block))?, places };
        Ok(GpuTensor { list: Some(list), strides: vec![0; tensor.shape.len()], ..tensor.clone() })
    }

    /// The values of a list without blocks in another order of its entries, which the tensor keeps.
    pub(super) fn values_in(&self, tensor: &GpuTensor, order: &Indices) -> Result<DeviceArray<u8>> {
        if order.is_empty() {
            return Ok(tensor.values.clone());
        }
        let gather = || Ok((order.clone(), self.gather(&tensor.values, tensor.dtype.size(), order)?));
        Ok(self.kept(&tensor.properties.sorted, order.as_ptr().addr(), tensor.values.len(), gather)?.1)
    }

    /// A list of the values that are not zero, and not of a magnitude below `least`. A scalar stays dense.
    pub(super) fn significant(&self, tensor: &GpuTensor, least: f64) -> Result<GpuTensor> {
        let (layout, dtype) = (tensor.layout(), tensor.dtype);
        let mark = |values| {
            self.mark(VALUES.of(dtype.name()), "mark_significant", tensor.stored() as usize, &[values, &least])
        };
        if layout.is_empty() {
            return Ok(tensor.clone());
        } else if !tensor.is_dense() {
            return self.filtered(&self.without_blocks(tensor)?, &mark(&tensor.values)?);
        } else if tensor.stored() > MOST_ENTRIES {
            entry_count(self.nnz(tensor)? as f64)?;
        }
        let packed = self.packed(tensor, &layout)?;
        let marks = mark(&packed.values)?;
        let digits = |(stride, &extent): (usize, &u64)| self.digits(&marks, stride as u64, extent);
        let indices =
            strides_for(&tensor.shape, &layout).into_iter().zip(&tensor.shape).map(digits).collect::<Result<_>>()?;
        let values = self.keep(&marks, &packed.values, dtype.size())?;
        Ok(GpuTensor::listed(&tensor.shape, dtype, values, indices, layout.is_sorted()))
    }

    /// The same tensor as a list without blocks.
    pub(super) fn sparsified(&self, tensor: &GpuTensor) -> Result<GpuTensor> {
        if tensor.is_dense() { self.significant(tensor, 0.0) } else { self.without_blocks(tensor) }
    }

    /// The marked entries of a list without blocks.
    fn filtered(&self, tensor: &GpuTensor, marks: &Marks) -> Result<GpuTensor> {
        let Some(list) = tensor.list.as_ref().filter(|_| marks.marked < marks.positions) else {
            return Ok(tensor.clone());
        };
        let modes =
            list.sparsity.modes.iter().map(|mode| Ok(Mode { indices: self.keep(marks, &mode.indices, 4)?, ..*mode }));
        let sparsity = Sparsity::new(marks.marked, modes.collect::<Result<_>>()?, list.sparsity.is_sorted());
        let kept = tensor.with_values(tensor.dtype, self.keep(marks, &tensor.values, tensor.dtype.size())?);
        Ok(GpuTensor { list: Some(List { sparsity, places: list.places.clone() }), ..kept })
    }

    /// A sparse tensor as a dense one, if it has enough entries. A dense one stays so, since counting would wait.
    pub fn compact(&self, tensor: &GpuTensor) -> Result<GpuTensor> {
        let volume = volume(&tensor.shape);
        match volume > 0.0 && tensor.stored() as f64 >= DENSE_FROM * volume {
            true => self.densified(tensor, &tensor.layout()),
            false => Ok(tensor.clone()),
        }
    }

    /// A dense tensor as a list, if it is mostly zeros. This waits for the GPU.
    pub(super) fn thinned(&self, tensor: &GpuTensor) -> Result<GpuTensor> {
        match (self.nnz(tensor)? as f64) < SPARSE_BELOW * volume(&tensor.shape) {
            true => self.sparsified(tensor),
            false => Ok(tensor.clone()),
        }
    }

    /// The number of nonzeros, and whether all values are finite. This waits for the GPU, and keeps both.
    fn survey(&self, tensor: &GpuTensor) -> Result<(u64, bool)> {
        let (distinct, counts) = (tensor.distinct(), self.gpu.zeroed::<u64>(2)?);
        let (packed, len) = (self.packed(&distinct, &distinct.layout())?, distinct.stored() as usize);
        let grid = Grid::each(len.min(SURVEY_THREADS));
        self.gpu.launch(VALUES.of(tensor.dtype.name()), "survey", grid, &[&len, &packed.values, &counts])?;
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

    /// A sparse tensor's entries in each of `bins` equal ranges of a mode.
    pub fn histogram(&self, tensor: &GpuTensor, mode: usize, bins: usize) -> Result<Vec<u64>> {
        let tensor = if tensor.modes(&[mode]).is_empty() { &self.sparsified(tensor)? } else { tensor };
        let (Mode { indices, extent }, counts) = (&tensor.modes(&[mode])[0], self.gpu.zeroed::<u64>(bins)?);
        self.gpu.launch(
            LISTS,
            "histogram",
            Grid::each(indices.len()),
            &[&indices.len(), indices, extent, &bins, &counts],
        )?;
        Ok(self.gpu.download(&counts)?.into_iter().map(|count| count * tensor.block() as u64).collect())
    }

    /// Takes the diagonal of modes that share a label.
    pub(super) fn diagonal(&self, tensor: &GpuTensor, labels: &[Label]) -> Result<Operand> {
        let first = |mode: usize| labels.iter().position(|&label| label == labels[mode]).unwrap_or(mode);
        if (0..labels.len()).all(|mode| first(mode) == mode) {
            return Ok(Operand { tensor: tensor.clone(), labels: labels.to_vec() });
        }
        let (kept, repeats): (Vec<usize>, Vec<usize>) = (0..labels.len()).partition(|&mode| first(mode) == mode);
        let (shape, labels) = (picked(&tensor.shape, &kept), picked(labels, &kept));
        if tensor.is_dense() {
            let mut strides = tensor.strides.clone();
            repeats.iter().for_each(|&mode| strides[first(mode)] += strides[mode]);
            return Ok(Operand { tensor: tensor.view(&shape, 0, picked(&strides, &kept)), labels });
        }
        let mut list = self.without_blocks(tensor)?;
        for &mode in &repeats {
            let pair = list.modes(&[mode, first(mode)]);
            list = self.filtered(
                &list,
                &self.mark(LISTS, "mark_equal", pair[0].indices.len(), &[&pair[0].indices, &pair[1].indices])?,
            )?;
        }
        let indices = list.modes(&kept).into_iter().map(|mode| mode.indices).collect();
        Ok(Operand { tensor: GpuTensor::listed(&shape, tensor.dtype, list.values, indices, false), labels })
    }

    /// The part within a range of one mode. A dense tensor is not copied.
    pub fn slice(&self, tensor: &GpuTensor, mode: usize, range: Range<u64>) -> Result<GpuTensor> {
        let mut shape = tensor.shape.clone();
        shape[mode] = range.end - range.start;
        if tensor.is_dense() {
            return Ok(tensor.view(&shape, range.start as usize * tensor.strides[mode], tensor.strides.clone()));
        }
        let list = self.without_blocks(tensor)?;
        let all = &list.modes(&[mode])[0].indices;
        let part =
            self.filtered(&list, &self.mark(LISTS, "mark_range", all.len(), &[all, &range.start, &range.end])?)?;
        let mut indices = Vec::from_iter(part.modes(&row_major(shape.len())).into_iter().map(|mode| mode.indices));
        indices[mode] = self.join(&[(&indices[mode], range.start.wrapping_neg())])?;
        Ok(GpuTensor::listed(&shape, tensor.dtype, part.values, indices, false))
    }

    /// Adds a block from `origin` on, in place, to a dense tensor that has no other views and no cached properties.
    pub(super) fn add_block(&self, sum: &GpuTensor, origin: &[u64], block: &GpuTensor) -> Result<()> {
        let offset = origin.iter().zip(&sum.strides).map(|(&start, stride)| start as usize * stride).sum();
        self.write_block(&sum.view(&block.shape, offset, sum.strides.clone()), block, Some(Formula::of(Binary::Plus)))
    }

    /// Blocks of one type that do not overlap, each at its origin. The result is dense if that takes less room.
    pub(super) fn join_blocks(&self, shape: &[u64], blocks: &[(&GpuTensor, &[u64])]) -> Result<GpuTensor> {
        let (dtype, entries) = (blocks[0].0.dtype, blocks.iter().map(|(block, _)| block.stored() as f64).sum::<f64>());
        if entries * (dtype.size() + 4 * shape.len()) as f64 >= volume(shape) * dtype.size() as f64 {
            let first_dense = blocks.iter().find(|(block, _)| block.is_dense()).unwrap_or(&blocks[0]);
            let sum = self.dense(shape, dtype, &first_dense.0.layout(), true)?;
            return blocks.iter().try_for_each(|(block, origin)| self.add_block(&sum, origin, block)).map(|()| sum);
        }
        entry_count(entries)?;
        let lists = blocks.iter().map(|(block, _)| self.sparsified(block)).collect::<Result<Vec<_>>>()?;
        let of_mode = |mode: usize| {
            let modes = Vec::from_iter(lists.iter().flat_map(|list| list.modes(&[mode])));
            self.join(&Vec::from_iter(modes.iter().zip(blocks).map(|(own, (_, origin))| (&own.indices, origin[mode]))))
        };
        let indices = (0..shape.len()).map(of_mode).collect::<Result<_>>()?;
        let values: DeviceArray<u8> = self.gpu.allocate(lists.iter().map(|list| list.values.len()).sum())?;
        lists.iter().try_fold(0, |start, list| {
            let end = start + list.values.len();
            self.gpu.copy(&list.values, &values.slice(start..end)).map(|()| end)
        })?;
        Ok(GpuTensor::listed(shape, dtype, values, indices, false))
    }
}
