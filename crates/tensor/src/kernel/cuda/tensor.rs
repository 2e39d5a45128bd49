//! A tensor in a GPU's memory, dense or as coordinates: its views, changes of form, upload and download.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use goalc_base::{Error, Result};
use goalc_device::DeviceArray;
use goalc_device::launch::Grid;

use super::kernels::{ENTRIES, Kernels, LISTS, entry_count};
use super::lists::{Indices, Marks, Mode};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::{Dense, row_major, strides_for, volume};
use crate::storage::forms::indices;
use crate::storage::memory;
use crate::storage::tensor::{DENSE_FROM, SPARSE_BELOW, Storage};
use crate::storage::views::picked;
use crate::{DType, Tensor};

/// Why a GPU cannot compute with a tensor of this shape and type, or `None` if it can.
pub fn unsuitable(shape: &[u64], dtype: DType) -> Option<&'static str> {
    match dtype {
        _ if !Tensor::fits_gpu(shape) => Some("an extent is 2^32 or more"),
        DType::F32 | DType::F64 => None,
        DType::I64 => Some("the values are integers"),
        DType::C64 | DType::C128 => Some("the values are complex"),
    }
}

pub(super) fn ensure_extents(shape: &[u64]) -> Result<()> {
    match Tensor::fits_gpu(shape) {
        true => Ok(()),
        false => Err(Error::usage(format!("a tensor on a GPU has extents below 2^32, unlike {shape:?}"))),
    }
}

/// A tensor on a GPU. Clones share their memory.
#[derive(Clone)]
pub struct GpuTensor {
    pub shape: Vec<u64>,
    pub dtype: DType,
    /// The values as bytes. For a dense view, they start at its first element.
    pub(super) values: DeviceArray<u8>,
    pub(super) form: Form,
    pub(super) properties: Arc<Properties>,
}

#[derive(Clone)]
pub(super) enum Form {
    /// A stride of 0 repeats values along a mode.
    Dense { strides: Vec<usize> },
    /// In any order, without duplicates.
    Sparse { indices: Vec<Indices> },
}

/// Properties of the values, which are cached because finding them out waits for the GPU.
#[derive(Default)]
pub(super) struct Properties {
    pub nonzeros: OnceLock<u64>,
    pub finite: OnceLock<bool>,
}

impl GpuTensor {
    pub(super) fn new(shape: &[u64], dtype: DType, values: DeviceArray<u8>, form: Form) -> Self {
        Self { shape: shape.to_vec(), dtype, values, form, properties: Arc::default() }
    }

    pub(super) fn strided(shape: &[u64], dtype: DType, values: DeviceArray<u8>, strides: Vec<usize>) -> Self {
        Self::new(shape, dtype, values, Form::Dense { strides })
    }

    /// The same form with other values.
    pub(super) fn with_values(&self, dtype: DType, values: DeviceArray<u8>) -> Self {
        Self::new(&self.shape, dtype, values, self.form.clone())
    }

    /// Whether it reads memory that the caller owns.
    pub fn is_lent(&self) -> bool {
        self.values.is_lent()
    }

    pub fn zeros(shape: &[u64], dtype: DType) -> Self {
        Self::new(shape, dtype, DeviceArray::null(), Form::Sparse { indices: vec![Indices::null(); shape.len()] })
    }

    pub fn is_dense(&self) -> bool {
        matches!(self.form, Form::Dense { .. })
    }

    pub fn stored(&self) -> u64 {
        if self.is_dense() { volume(&self.shape) as u64 } else { (self.values.len() / self.dtype.size()) as u64 }
    }

    pub fn bytes(&self) -> usize {
        self.values.len() + self.indices().iter().map(Indices::bytes).sum::<usize>()
    }

    /// Empty if it is sparse.
    pub(super) fn strides(&self) -> &[usize] {
        if let Form::Dense { strides } = &self.form { strides } else { &[] }
    }

    /// Empty if it is dense.
    pub(super) fn indices(&self) -> &[Indices] {
        if let Form::Sparse { indices } = &self.form { indices } else { &[] }
    }

    pub(super) fn modes(&self, modes: &[usize]) -> Vec<Mode> {
        modes.iter().map(|&mode| Mode { indices: self.indices()[mode].clone(), extent: self.shape[mode] }).collect()
    }

    /// The modes as they lie in memory, the slowest first. Repeated modes count as slowest.
    pub(super) fn layout(&self) -> Vec<usize> {
        let mut modes = row_major(self.shape.len());
        modes.sort_by_key(|&mode| std::cmp::Reverse(self.strides().get(mode).map(|stride| stride.wrapping_sub(1))));
        modes
    }

    /// The same values under some of the modes, in their order.
    pub fn with_modes(&self, modes: &[usize]) -> Self {
        let form = match &self.form {
            Form::Dense { strides } => Form::Dense { strides: picked(strides, modes) },
            Form::Sparse { indices } => {
                Form::Sparse { indices: modes.iter().map(|&mode| indices[mode].clone()).collect() }
            }
        };
        Self { shape: picked(&self.shape, modes), form, ..self.clone() }
    }

    /// Another view of a dense tensor's elements, from `offset` on.
    pub(super) fn view(&self, shape: &[u64], offset: usize, strides: Vec<usize>) -> Self {
        let values = self.values.slice((offset * self.dtype.size()).min(self.values.len())..self.values.len());
        let view = Self::new(shape, self.dtype, values, Form::Dense { strides });
        if self.properties.finite.get() == Some(&true) {
            view.properties.finite.get_or_init(|| true);
        }
        view
    }

    /// A dense tensor without its repetitions, or a sparse one's values as a vector.
    pub(super) fn distinct(&self) -> Self {
        let once = |(&extent, &stride): (&u64, &usize)| if stride == 0 { extent.min(1) } else { extent };
        match &self.form {
            Form::Dense { strides } => {
                self.view(&Vec::from_iter(self.shape.iter().zip(strides).map(once)), 0, strides.clone())
            }
            Form::Sparse { .. } => self.view(&[self.stored()], 0, vec![1]),
        }
    }

    /// This tensor with other values, in the shape that [`GpuTensor::distinct`] gives.
    pub(super) fn with_distinct(&self, distinct: Self) -> Self {
        let mut form = if self.is_dense() { distinct.form } else { self.form.clone() };
        if let Form::Dense { strides } = &mut form {
            strides.iter_mut().zip(self.strides()).filter(|(_, old)| **old == 0).for_each(|(new, _)| *new = 0);
        }
        Self::new(&self.shape, distinct.dtype, distinct.values, form)
    }

    /// The index arrays, each with its stride in a dense array, from which `Kernels::offsets` finds each entry's place
    /// there.
    pub(super) fn terms(&self, strides: impl IntoIterator<Item = usize>) -> Vec<(&Indices, usize)> {
        self.indices().iter().zip(strides).filter(|&(_, stride)| stride != 0).collect()
    }
}

impl Kernels {
    pub fn upload(&self, tensor: &Tensor) -> Result<GpuTensor> {
        ensure_extents(tensor.shape())?;
        let tensor = &tensor.untiled()?;
        let (shape, dtype) = (tensor.shape(), tensor.dtype());
        let uploaded = if let Storage::Dense(dense) = tensor.storage() {
            let distinct = dense.distinct_shape(shape);
            let packed = dense.repacked(&distinct, &dense.layout(), None)?;
            let bytes = packed.values.as_bytes().get(packed.offset * dtype.size()..).unwrap_or_default();
            let bytes = &bytes[..volume(&distinct) as usize * dtype.size()];
            let stride = |(&new, &old): (&usize, &usize)| if old == 0 { 0 } else { new };
            let strides = packed.strides.iter().zip(&dense.strides).map(stride).collect();
            GpuTensor::new(shape, dtype, self.gpu.upload(bytes)?, Form::Dense { strides })
        } else {
            let entries = tensor.coordinates()?;
            entry_count(entries.len() as f64)?;
            let widened = |indices: &Arc<indices::Indices>| {
                self.gpu.upload(bytemuck::cast_slice(indices.resized(u32::MAX.into(), 0)?.as_bytes()))
            };
            let indices = entries.indices.iter().map(widened).collect::<Result<_>>()?;
            GpuTensor::new(shape, dtype, self.gpu.upload(entries.values.as_bytes())?, Form::Sparse { indices })
        };
        Ok(uploaded)
    }

    pub fn download(&self, tensor: &GpuTensor) -> Result<Tensor> {
        let distinct = tensor.distinct();
        let packed = tensor.with_distinct(self.packed(&distinct, &distinct.layout())?);
        memory::ensure_room("a result from the GPU", packed.bytes() as f64, None)?;
        let values = with_type!(tensor.dtype, T => {
            let mut values = memory::zeroed::<T>(distinct.stored() as usize)?;
            let bytes = bytemuck::cast_slice_mut(&mut values);
            self.gpu.read(&packed.values.slice(0..bytes.len()), bytes)?;
            T::wrap(values)
        });
        let narrowed = |(list, &extent): (&Indices, &u64)| {
            let mut wide = memory::zeroed(list.len())?;
            self.gpu.read(list, &mut wide)?;
            indices::Indices::U32(wide).resized(extent, 0)
        };
        let storage = match packed.form {
            Form::Dense { strides } => Storage::Dense(Dense { values: Arc::new(values), offset: 0, strides }),
            Form::Sparse { indices } => Storage::Coordinates(Coordinates::new(
                indices.iter().zip(&tensor.shape).map(narrowed).collect::<Result<_>>()?,
                values,
            )),
        };
        Ok(Tensor::new(packed.shape, storage))
    }

    /// The same tensor, dense, and packed in the order `layout` if it was sparse.
    pub(super) fn densified(&self, tensor: &GpuTensor, layout: &[usize]) -> Result<GpuTensor> {
        if tensor.is_dense() {
            return Ok(tensor.clone());
        }
        let dense = self.dense(&tensor.shape, tensor.dtype, layout, true)?;
        self.add_block(&dense, &vec![0; layout.len()], tensor)?;
        Ok(GpuTensor { properties: tensor.properties.clone(), ..dense })
    }

    /// A list of the values that are not zero, and not of a magnitude below `least`.
    pub(super) fn significant(&self, tensor: &GpuTensor, least: f64) -> Result<GpuTensor> {
        let (layout, dtype) = (tensor.layout(), tensor.dtype);
        let mark = |values| {
            self.mark(ENTRIES.of(dtype.name()), "mark_significant", tensor.stored() as usize, &[values, &least])
        };
        if !tensor.is_dense() {
            return self.filtered(tensor, &mark(&tensor.values)?);
        }
        if tensor.stored() > super::kernels::MOST_ENTRIES {
            entry_count(self.nnz(tensor)? as f64)?;
        }
        let packed = self.packed(tensor, &layout)?;
        let marks = mark(&packed.values)?;
        let digits = |(stride, &extent): (usize, &u64)| self.digits(&marks, stride as u64, extent);
        let indices =
            strides_for(&tensor.shape, &layout).into_iter().zip(&tensor.shape).map(digits).collect::<Result<_>>()?;
        Ok(GpuTensor::new(
            &tensor.shape,
            dtype,
            self.keep(&marks, &packed.values, dtype.size())?,
            Form::Sparse { indices },
        ))
    }

    pub(super) fn sparsified(&self, tensor: &GpuTensor) -> Result<GpuTensor> {
        if tensor.is_dense() { self.significant(tensor, 0.0) } else { Ok(tensor.clone()) }
    }

    pub(super) fn filtered(&self, tensor: &GpuTensor, marks: &Marks) -> Result<GpuTensor> {
        if marks.marked == marks.positions {
            return Ok(tensor.clone());
        }
        let indices = tensor.indices().iter().map(|indices| self.keep(marks, indices, 4)).collect::<Result<_>>()?;
        let values = self.keep(marks, &tensor.values, tensor.dtype.size())?;
        Ok(GpuTensor::new(&tensor.shape, tensor.dtype, values, Form::Sparse { indices }))
    }

    /// The same tensor, dense or sparse as suits its share of nonzeros.
    pub fn compact(&self, tensor: &GpuTensor) -> Result<GpuTensor> {
        let volume = volume(&tensor.shape);
        match tensor.is_dense() {
            true if (self.nnz(tensor)? as f64) < SPARSE_BELOW * volume => self.sparsified(tensor),
            false if volume > 0.0 && tensor.stored() as f64 >= DENSE_FROM * volume => {
                self.densified(tensor, &tensor.layout())
            }
            _ => Ok(tensor.clone()),
        }
    }

    /// The part within a range of one mode. A dense tensor is not copied.
    pub fn slice(&self, tensor: &GpuTensor, mode: usize, range: Range<u64>) -> Result<GpuTensor> {
        let mut shape = tensor.shape.clone();
        shape[mode] = range.end - range.start;
        if let Form::Dense { strides } = &tensor.form {
            return Ok(tensor.view(&shape, range.start as usize * strides[mode], strides.clone()));
        }
        let all = &tensor.indices()[mode];
        let part =
            self.filtered(tensor, &self.mark(LISTS, "mark_range", all.len(), &[all, &range.start, &range.end])?)?;
        let mut indices = part.indices().to_vec();
        indices[mode] = self.join(&[(&indices[mode], range.start.wrapping_neg())])?;
        Ok(GpuTensor::new(&shape, tensor.dtype, part.values, Form::Sparse { indices }))
    }

    /// A sparse tensor's entries in each of `bins` equal ranges of a mode.
    pub fn histogram(&self, tensor: &GpuTensor, mode: usize, bins: usize) -> Result<Vec<u64>> {
        let (tensor, counts) = (self.sparsified(tensor)?, self.gpu.zeroed(bins)?);
        let (indices, extent) = (&tensor.indices()[mode], tensor.shape[mode]);
        self.gpu.launch(
            LISTS,
            "histogram",
            Grid::each(indices.len()),
            &[&indices.len(), indices, &extent, &bins, &counts],
        )?;
        self.gpu.download(&counts)
    }
}
