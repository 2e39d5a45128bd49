//! Tensors of one process: views of Python's arrays on the way in, and views of their storage on the way out.
//! `_importing.py` and `_exporting.py` are the other halves.

use std::path::PathBuf;

use goalc::Result;
use goalc::schedule::ElementType;
use goalc::tensor::{self as core, Context, DType, Form, Function, IndexSlice, ReadAs, ReadOptions};
use pyo3::prelude::*;

use crate::error::exception;
use crate::memory::{Array, Memory};
use crate::threads;

/// Evaluates an expression with `T` standing for the Rust type of a [`DType`] or [`ElementType`], if tensors hold it.
macro_rules! with_type {
    ($kind:ident, $dtype:expr, $body:expr) => {
        with_type!($kind, $dtype, $body, I64 i64, F32 f32, F64 f64, C64 num_complex::Complex32, C128 num_complex::Complex64)
    };
    ($kind:ident, $dtype:expr, $body:expr, $($variant:ident $rust:ty),*) => {
        match $dtype {
            $($kind::$variant => {
                type T = $rust;
                $body
            })*
            _ => None,
        }
    };
}
pub(crate) use with_type;

#[pyclass(frozen, module = "goalc._native")]
pub struct Tensor(pub core::Tensor);

impl Tensor {
    /// Runs work that visits so many entries of this tensor once.
    fn visit<T: Send + 'static>(
        &self,
        py: Python<'_>,
        entries: f64,
        work: impl FnOnce(core::Tensor) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let tensor = self.0.clone();
        threads::by_size(py, entries, 0, move || work(tensor))
    }
}

/// The strides and values of a dense tensor.
fn strided(tensor: &core::Tensor) -> (&[usize], &[u8]) {
    let parts = with_type!(DType, tensor.dtype(), {
        tensor.as_strided::<T>().map(|(values, strides)| (strides, bytemuck::cast_slice(values)))
    });
    parts.expect("the tensor has been made dense")
}

/// The width and bytes of each mode's indices, and the values, of a coordinate list.
fn listed(tensor: &core::Tensor) -> (Vec<(usize, &[u8])>, &[u8]) {
    let parts = with_type!(DType, tensor.dtype(), {
        tensor.as_coordinates::<T>().map(|(indices, values)| (indices, bytemuck::cast_slice(values)))
    });
    let (indices, values) = parts.expect("the tensor has been made a coordinate list");
    let bytes = indices.into_iter().map(|indices| match indices {
        IndexSlice::U8(array) => (1, array),
        IndexSlice::U16(array) => (2, bytemuck::cast_slice(array)),
        IndexSlice::U32(array) => (4, bytemuck::cast_slice(array)),
        IndexSlice::U64(array) => (8, bytemuck::cast_slice(array)),
    });
    (bytes.collect(), values)
}

/// The keywords of `goalc.load`.
#[derive(FromPyObject)]
pub struct Reading {
    dtype: Option<String>,
    index_bases: Vec<u64>,
    read_as: Option<String>,
}

impl Reading {
    pub fn options(&self) -> PyResult<ReadOptions> {
        let dtype = self.dtype.as_deref().map(str::parse::<DType>).transpose().map_err(exception)?;
        let read_as = self.read_as.as_deref().map(str::parse::<ReadAs>).transpose().map_err(exception)?;
        Ok(ReadOptions::new().dtype(dtype).index_bases(&self.index_bases).read_as(read_as))
    }
}

#[pymethods]
impl Tensor {
    #[staticmethod]
    fn lent(array: Array, order: usize) -> PyResult<Option<Self>> {
        let shape = Vec::from_iter(array.0.shape().iter().take(order).map(|&extent| extent as u64));
        let tensor = array.element().and_then(|element| {
            with_type!(ElementType, element, {
                let (span, strides) = array.strided::<T>()?;
                Some(core::Tensor::from_strided::<T>(&shape, &strides[..shape.len()], span))
            })
        });
        Ok(tensor.transpose().map_err(exception)?.map(Self))
    }

    #[staticmethod]
    fn read(py: Python<'_>, path: PathBuf, reading: Reading) -> PyResult<Self> {
        let options = reading.options()?;
        threads::on_pool(py, 0, move || options.read(path)?.assemble()).map(Self)
    }

    fn write(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.visit(py, f64::INFINITY, move |tensor| tensor.write(path))
    }

    #[getter]
    fn shape(&self) -> &[u64] {
        self.0.shape()
    }

    #[getter]
    fn dtype(&self) -> String {
        self.0.dtype().to_string()
    }

    #[getter]
    fn is_dense(&self) -> bool {
        self.0.form() == Form::Dense
    }

    #[getter]
    fn nnz(&self, py: Python<'_>) -> PyResult<u64> {
        self.visit(py, self.0.stored() as f64, |tensor| Ok(tensor.nnz()))
    }

    fn owned(&self, py: Python<'_>) -> PyResult<Self> {
        self.visit(py, self.0.stored() as f64, core::Tensor::into_owned).map(Self)
    }

    fn cast(&self, py: Python<'_>, dtype: &str) -> PyResult<Self> {
        let dtype: DType = dtype.parse().map_err(exception)?;
        self.visit(py, self.0.stored() as f64, move |tensor| tensor.cast(dtype)).map(Self)
    }

    fn nonzero(&self, py: Python<'_>) -> PyResult<Self> {
        self.visit(py, self.0.stored() as f64, |tensor| Context::new().apply(Function::Nonzero, &tensor)).map(Self)
    }

    fn dense(&self, py: Python<'_>) -> PyResult<(Vec<usize>, Memory)> {
        let elements = if self.is_dense() { 0.0 } else { self.shape().iter().map(|&extent| extent as f64).product() };
        let tensor = self.visit(py, elements, |tensor| tensor.into_form(Form::Dense))?;
        Ok((strided(&tensor).0.to_vec(), Memory::new(&tensor, |tensor| strided(tensor).1)))
    }

    fn coordinates(&self, py: Python<'_>) -> PyResult<(Vec<(usize, Memory)>, Memory)> {
        let tensor = self.visit(py, self.0.stored() as f64, |tensor| tensor.into_form(Form::Coordinates))?;
        let of_mode = |(mode, (width, _))| (width, Memory::new(&tensor, move |tensor| listed(tensor).0.remove(mode).1));
        let indices = listed(&tensor).0.into_iter().enumerate().map(of_mode).collect();
        Ok((indices, Memory::new(&tensor, |tensor| listed(tensor).1)))
    }
}
