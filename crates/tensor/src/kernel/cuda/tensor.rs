//! A tensor in a GPU's memory, and its views.

use std::sync::{Arc, OnceLock};

use goalc_device::DeviceArray;

use super::lists::{Indices, Mode};
use super::sparsity::Sparsity;
use crate::storage::forms::dense::{row_major, strides_for, volume};
use crate::storage::kept::Kept;
use crate::storage::views::picked;
use crate::{DType, Symmetry};

/// A tensor on a GPU: strided elements, or a list of entries that each hold a packed block. Clones share their memory.
#[derive(Clone)]
pub struct GpuTensor {
    pub shape: Vec<u64>,
    pub dtype: DType,
    /// The values as bytes. For a dense view, they start at its first element.
    pub(super) values: DeviceArray<u8>,
    /// In a dense tensor a stride of 0 repeats values. In a sparse one these are within a block, and 0 for listed modes.
    pub(super) strides: Vec<usize>,
    pub(super) list: Option<List>,
    /// What a dense tensor is known to have.
    pub(super) symmetry: Option<Arc<Symmetry>>,
    pub(super) properties: Arc<Properties>,
}

/// The entries of a sparse tensor. It has at least one listed mode.
#[derive(Clone)]
pub(super) struct List {
    pub sparsity: Arc<Sparsity>,
    /// For each mode of the tensor, which of the sparsity's it is. `None` for a mode of the blocks.
    pub places: Vec<Option<usize>>,
}

/// What is derived from the values, and holds for any order of the modes.
#[derive(Default)]
pub(super) struct Properties {
    pub nonzeros: OnceLock<u64>,
    pub finite: OnceLock<bool>,
    /// The values in other orders of the entries, by the address of each order, which is kept beside them.
    pub sorted: Kept<usize, (Indices, DeviceArray<u8>)>,
}

impl GpuTensor {
    pub(super) fn strided(shape: &[u64], dtype: DType, values: DeviceArray<u8>, strides: Vec<usize>) -> Self {
        Self { shape: shape.to_vec(), dtype, values, strides, list: None, symmetry: None, properties: Arc::default() }
    }

    /// A tensor with the modes of a sparsity, and then those of a row-major block.
    pub(super) fn on_entries(sparsity: Arc<Sparsity>, block: &[u64], dtype: DType, values: DeviceArray<u8>) -> Self {
        let listed = sparsity.modes.len();
        let shape = Vec::from_iter(sparsity.modes.iter().map(|mode| mode.extent).chain(block.iter().copied()));
        let strides = [vec![0; listed], strides_for(block, &row_major(block.len()))].concat();
        let places = (0..shape.len()).map(|mode| (mode < listed).then_some(mode)).collect();
        Self { list: Some(List { sparsity, places }), ..Self::strided(&shape, dtype, values, strides) }
    }

    /// A tensor with one value at each entry. It must have a mode.
    pub(super) fn listed(
        shape: &[u64],
        dtype: DType,
        values: DeviceArray<u8>,
        indices: Vec<Indices>,
        is_sorted: bool,
    ) -> Self {
        let modes = indices.into_iter().zip(shape).map(|(indices, &extent)| Mode { indices, extent }).collect();
        Self::on_entries(Sparsity::new(values.len() / dtype.size(), modes, is_sorted), &[], dtype, values)
    }

    /// The same form with other values.
    pub(super) fn with_values(&self, dtype: DType, values: DeviceArray<u8>) -> Self {
        Self { list: self.list.clone(), ..Self::strided(&self.shape, dtype, values, self.strides.clone()) }
    }

    pub fn is_dense(&self) -> bool {
        self.list.is_none()
    }

    /// Whether it reads memory that the caller owns.
    pub fn is_lent(&self) -> bool {
        self.values.is_lent()
    }

    pub fn stored(&self) -> u64 {
        self.list.as_ref().map_or_else(|| volume(&self.shape) as u64, |list| (list.sparsity.len * self.block()) as u64)
    }

    /// The elements of an entry's block, or 0 if it is dense.
    pub(super) fn block(&self) -> usize {
        let Some(List { places, .. }) = &self.list else { return 0 };
        places
            .iter()
            .zip(&self.shape)
            .filter(|(place, _)| place.is_none())
            .map(|(_, &extent)| extent as usize)
            .product()
    }

    pub fn bytes(&self) -> usize {
        self.values.len() + self.list.as_ref().map_or(0, |list| list.sparsity.bytes())
    }

    /// Some modes, of which only the listed ones are returned.
    pub(super) fn modes(&self, modes: &[usize]) -> Vec<Mode> {
        let mode =
            |&mode: &usize| self.list.as_ref().and_then(|list| Some(list.sparsity.modes[list.places[mode]?].clone()));
        modes.iter().filter_map(mode).collect()
    }

    /// The modes as they lie in memory, the slowest first. Listed and repeated modes count as slowest.
    pub(super) fn layout(&self) -> Vec<usize> {
        let mut modes = row_major(self.shape.len());
        let place = |mode: usize| self.list.as_ref().and_then(|list| list.places[mode]);
        modes.sort_by_key(|&mode| (std::cmp::Reverse(self.strides[mode].wrapping_sub(1)), place(mode)));
        modes
    }

    /// The same tensor with its modes in another order.
    pub fn with_modes(&self, modes: &[usize]) -> Self {
        let list = self
            .list
            .as_ref()
            .map(|list| List { sparsity: list.sparsity.clone(), places: picked(&list.places, modes) });
        let symmetry = self.symmetry.as_ref().map(|symmetry| Arc::new(symmetry.permuted(modes)));
        let (values, properties) = (self.values.clone(), self.properties.clone());
        Self {
            shape: picked(&self.shape, modes),
            dtype: self.dtype,
            values,
            strides: picked(&self.strides, modes),
            list,
            symmetry,
            properties,
        }
    }

    /// Another dense view of the values, from `offset` on.
    pub(super) fn view(&self, shape: &[u64], offset: usize, strides: Vec<usize>) -> Self {
        let values = self.values.slice((offset * self.dtype.size()).min(self.values.len())..self.values.len());
        let view = Self::strided(shape, self.dtype, values, strides);
        if self.properties.finite.get() == Some(&true) {
            view.properties.finite.get_or_init(|| true);
        }
        view
    }

    /// A dense tensor without its repetitions, or a sparse one's values as a vector.
    pub(super) fn distinct(&self) -> Self {
        let once = |(&extent, &stride): (&u64, &usize)| if stride == 0 { extent.min(1) } else { extent };
        match self.is_dense() {
            true => self.view(&Vec::from_iter(self.shape.iter().zip(&self.strides).map(once)), 0, self.strides.clone()),
            false => self.view(&[self.stored()], 0, vec![1]),
        }
    }

    /// This tensor with other values, in the shape that [`GpuTensor::distinct`] gives.
    pub(super) fn with_distinct(&self, distinct: Self) -> Self {
        if !self.is_dense() {
            return self.with_values(distinct.dtype, distinct.values);
        }
        let strides = distinct.strides.iter().zip(&self.strides).map(|(&new, &old)| if old == 0 { 0 } else { new });
        Self::strided(&self.shape, distinct.dtype, distinct.values, strides.collect())
    }
}
