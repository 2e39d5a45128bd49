//! Sparse arrays on their way from Python: the index and value arrays of COO, CSR or CSC, checked and copied into
//! goalc's entries. `_importing.py` takes them out of each library's objects.

use goalc::Result;
use goalc::schedule::{Element, ElementType};
use goalc::tensor::{self as core, zeroed_array};
use pyo3::prelude::*;

use crate::error::usage;
use crate::memory::Array;
use crate::tensor::{Tensor, with_type};
use crate::threads;

/// Python's arrays of indices and values, whose contents have not yet been checked or copied.
#[pyclass(frozen, module = "goalc._native")]
#[derive(Clone)]
pub struct Entries {
    shape: Vec<u64>,
    indices: Vec<Array>,
    values: Array,
    /// The mode whose array says where each index's entries start, as the rows' does in CSR.
    compressed: Option<usize>,
}

trait Index: Element + Ord + TryInto<u64> {}
impl<I: Element + Ord + TryInto<u64>> Index for I {}

impl Entries {
    fn index_type(&self) -> Option<ElementType> {
        self.indices.first().map_or(Some(ElementType::I64), Array::element)
    }

    pub fn copied(&self) -> Result<core::Entries> {
        match self.index_type() {
            Some(ElementType::I32) => self.with_indices::<i32>(),
            Some(ElementType::I64) => self.with_indices::<i64>(),
            _ => self.with_indices::<u64>(),
        }
    }

    fn with_indices<I: Index>(&self) -> Result<core::Entries> {
        let spans = Vec::from_iter(self.indices.iter().filter_map(Array::packed::<I>));
        let indices = Vec::from_iter(spans.iter().map(AsRef::as_ref));
        let entries = self.values.element().and_then(|element| {
            with_type!(ElementType, element, {
                let span = self.values.packed::<T>()?;
                let values: &[T] = span.as_ref();
                Some(match (self.compressed, &self.shape[..], &indices[..]) {
                    (Some(mode @ 0..2), &[rows, columns], [_, _]) => {
                        core::Entries::from_compressed([rows, columns], mode, indices[mode], indices[1 - mode], values)
                    }
                    (Some(_), ..) => Err(usage("only a matrix can be compressed")),
                    (None, ..) => zeroed_array(values.len()).and_then(|mut copy: Vec<T>| {
                        copy.copy_from_slice(values);
                        core::Entries::new(&self.shape, &indices, copy)
                    }),
                })
            })
        });
        entries.expect("`of` has checked the layout")
    }
}

#[pymethods]
impl Entries {
    #[staticmethod]
    fn of(shape: Vec<u64>, indices: Vec<Array>, values: Array, compressed: Option<usize>) -> Option<Self> {
        use ElementType::{I32, I64, U64};
        values.element().and_then(|element| with_type!(ElementType, element, values.packed::<T>().map(drop)))?;
        let entries = Self { shape, indices, values, compressed };
        let common = entries.index_type().filter(|common| [I32, I64, U64].contains(common));
        let suits = |array: &Array| common.is_some() && array.element() == common && array.0.is_c_contiguous();
        entries.indices.iter().all(suits).then_some(entries)
    }

    fn assemble(&self, py: Python<'_>, threads: usize) -> PyResult<Tensor> {
        let size = self.indices.iter().chain([&self.values]).map(|array| array.0.item_count()).max().unwrap_or(0);
        let entries = self.clone();
        threads::by_size(py, size as f64, threads, move || entries.copied()?.assemble()).map(Tensor)
    }
}
