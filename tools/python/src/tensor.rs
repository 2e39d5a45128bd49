//! Tensors of one process: views of Python's arrays on the way in, and views of their storage on the way out.
//! `_importing.py` and `_exporting.py` are the other halves.

use std::path::PathBuf;

use goalc::Result;
use goalc::device::Gpu;
use goalc::schedule::ElementType;
use goalc::tensor::{self as core, DType, Device, Form, IndexSlice, ReadAs, ReadOptions, Symmetry};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::dlpack::capsule;
use crate::error::{exception, usage};
use crate::memory::{Array, Memory};
use crate::shape::Change;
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
    fn symmetry_of_tiles(&self) -> Option<Symmetry> {
        (self.0.form() == Form::Tiled || self.0.is_dense() && self.0.gpu().is_some()).then(|| self.0.symmetry())
    }

    fn dense_on_gpu(&self) -> PyResult<&Gpu> {
        self.0.gpu().filter(|_| self.0.is_dense()).ok_or_else(|| exception(usage("the tensor is not dense on a GPU")))
    }

    /// Runs work that visits so many entries of this tensor once.
    pub fn visit<T: Send + 'static>(
        &self,
        py: Python<'_>,
        entries: f64,
        work: impl FnOnce(core::Tensor) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let tensor = self.0.clone();
        threads::by_place(py, tensor.gpu().is_some(), entries, 0, move || work(tensor))
    }
}

/// The number of elements, which may be too large for any integer type.
pub fn volume(shape: &[u64]) -> f64 {
    shape.iter().map(|&extent| extent as f64).product()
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

type Kind<'py> = (Bound<'py, PyTuple>, u8, bool, bool, Option<String>, Option<usize>);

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
    fn lent(array: Array, order: usize, is_in_file: bool) -> PyResult<Option<Self>> {
        let shape = Vec::from_iter(array.0.shape().iter().take(order).map(|&extent| extent as u64));
        let tensor = array.element().and_then(|element| {
            with_type!(ElementType, element, {
                let (span, strides) = array.strided::<T>()?;
                Some(crate::memory::tensor_on::<T>(&shape, &strides[..shape.len()], span, is_in_file))
            })
        });
        Ok(tensor.transpose().map_err(exception)?.map(Self))
    }

    #[staticmethod]
    fn zeros(shape: Vec<u64>, dtype: &str) -> PyResult<Self> {
        let zero = core::Tensor::zeros(&[], dtype.parse().map_err(exception)?);
        threads::inline(|| zero.broadcast_to(&shape)).map(Self)
    }

    #[staticmethod]
    fn scalar(number: &Bound<'_, PyAny>, dtype: &str) -> PyResult<Self> {
        let scalar = match dtype.parse().map_err(exception)? {
            DType::I64 => core::Tensor::scalar(number.extract::<i64>()?),
            DType::F32 => core::Tensor::scalar(number.extract::<f32>()?),
            _ => core::Tensor::scalar(number.extract::<f64>()?),
        };
        Ok(Self(scalar))
    }

    #[staticmethod]
    fn read(py: Python<'_>, path: PathBuf, reading: Reading, symmetry: Option<&str>) -> PyResult<Self> {
        let (options, symmetry) =
            (reading.options()?, symmetry.map(str::parse::<Symmetry>).transpose().map_err(exception)?);
        let read = move || match symmetry {
            Some(symmetry) => options.read_with_symmetry(path, &symmetry),
            None => options.read(path)?.assemble(),
        };
        threads::on_pool(py, 0, read).map(Self)
    }

    fn write(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.visit(py, f64::INFINITY, move |tensor| tensor.write(path))
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype().name()
    }

    #[getter]
    fn is_tiled(&self) -> bool {
        self.0.is_tiled()
    }

    #[getter]
    fn stored(&self) -> u64 {
        self.0.stored()
    }

    /// Tiles count as dense if they have a symmetry, or if none is absent.
    #[getter]
    fn is_dense(&self) -> bool {
        let elements = volume(self.0.shape());
        self.0.form() == Form::Dense
            || self.symmetry_of_tiles().is_some_and(|own| !own.is_none() || self.0.stored() as f64 == elements)
    }

    /// All that a plan depends on: the shape, the type, whether it is dense or tiled, the symmetry, and the GPU.
    #[getter]
    fn kind<'py>(&self, py: Python<'py>) -> PyResult<Kind<'py>> {
        Ok((self.shape(py)?, self.0.dtype() as u8, self.is_dense(), self.is_tiled(), self.symmetry(), self.gpu()))
    }

    #[getter]
    fn gpu(&self) -> Option<usize> {
        self.0.gpu().map(Gpu::ordinal)
    }

    fn to(&self, py: Python<'_>, gpu: Option<usize>) -> PyResult<Self> {
        let moved = move |tensor: core::Tensor| {
            gpu.map_or_else(|| tensor.to(Device::Cpu), |gpu| tensor.to_gpu(&Gpu::open(gpu)?))
        };
        self.visit(py, self.0.stored() as f64, moved).map(Self)
    }

    fn capsule<'py>(&self, py: Python<'py>, stream: Option<usize>, copies: bool) -> PyResult<Bound<'py, PyAny>> {
        let bytes =
            threads::queued(py, || if copies { self.0.writable_device_array(false) } else { self.0.device_array() })?;
        capsule(py, (&self.0, self.dense_on_gpu()?), bytes, stream, false)
    }

    fn writable_capsule<'py>(&self, py: Python<'py>, stream: usize, is_last_use: bool) -> PyResult<Bound<'py, PyAny>> {
        let bytes = threads::queued(py, || match self.0.is_dense() {
            true => self.0.writable_device_array(is_last_use),
            false => self.0.clone().into_form(Form::Dense)?.writable_device_array(true),
        })?;
        let gpu = self.0.gpu().expect("it has an array there");
        capsule(py, (&self.0, gpu), bytes, Some(stream), true)
    }

    fn device_entries(&self, py: Python<'_>) -> PyResult<[Self; 2]> {
        Ok(threads::queued(py, || self.0.device_entries())?.map(Self))
    }

    #[getter]
    fn symmetry(&self) -> Option<String> {
        self.symmetry_of_tiles().filter(|symmetry| !symmetry.is_none()).map(|symmetry| symmetry.to_string())
    }

    fn with_symmetry(&self, py: Python<'_>, text: &str) -> PyResult<Self> {
        let symmetry: Symmetry = text.parse().map_err(exception)?;
        self.visit(py, self.0.stored() as f64, move |tensor| tensor.with_symmetry(&symmetry)?.into_owned()).map(Self)
    }

    /// `keys` has a row for each block. `values` is a vector of their elements, of which each has as many as `lengths` says.
    #[staticmethod]
    fn from_blocks(
        py: Python<'_>,
        sizes: Vec<Vec<u64>>,
        keys: Vec<Vec<usize>>,
        lengths: Vec<usize>,
        values: &Self,
    ) -> PyResult<Self> {
        let build = move |values: core::Tensor| {
            let built = with_type!(DType, values.dtype(), {
                let mut rest = values.as_dense::<T>().unwrap_or_default();
                let elements = lengths.iter().map(|&len| rest.split_off(..len).unwrap_or_default());
                Some(core::Tensor::from_blocks::<T>(&sizes, &Vec::from_iter(keys.iter().zip(elements))))
            });
            built.expect("tensors hold these types")
        };
        values.visit(py, values.0.stored() as f64, build).map(Self)
    }

    #[getter]
    fn block_sizes(&self) -> Vec<Vec<u64>> {
        self.0.block_sizes()
    }

    /// The keys of the blocks, and a vector of all their elements.
    fn to_blocks(&self, py: Python<'_>, sizes: Vec<Vec<u64>>) -> PyResult<(Vec<Vec<usize>>, Self)> {
        self.visit(py, self.0.stored() as f64, move |tensor| {
            let cut = with_type!(DType, tensor.dtype(), {
                Some(tensor.to_blocks::<T>(&sizes).and_then(|blocks| {
                    let (keys, elements): (Vec<_>, Vec<_>) = blocks.into_iter().unzip();
                    let elements = elements.concat();
                    Ok((keys, Self(core::Tensor::from_dense(&[elements.len() as u64], elements)?)))
                }))
            });
            cut.expect("tensors hold these types")
        })
    }

    #[getter]
    fn nnz(&self, py: Python<'_>) -> PyResult<u64> {
        self.visit(py, self.0.stored() as f64, |tensor| Ok(tensor.nnz()))
    }

    fn owned(&self, py: Python<'_>) -> PyResult<Self> {
        self.visit(py, self.0.stored() as f64, core::Tensor::into_owned).map(Self)
    }

    fn change(&self, py: Python<'_>, change: &Change) -> PyResult<Self> {
        let kind = change.0.clone();
        self.visit(py, kind.work(&self.0), move |tensor| kind.of(&tensor)).map(Self)
    }

    fn dense(&self, py: Python<'_>) -> PyResult<(Vec<usize>, Memory)> {
        let is_array = self.0.form() == Form::Dense;
        let elements = if is_array { 0.0 } else { volume(self.0.shape()) };
        let tensor = self.visit(py, elements, |tensor| tensor.to(Device::Cpu)?.into_form(Form::Dense))?;
        Ok((strided(&tensor).0.to_vec(), Memory::new(&tensor, |tensor| strided(tensor).1)))
    }

    fn sorted_nonzeros(&self, py: Python<'_>) -> PyResult<Self> {
        self.visit(py, self.0.stored() as f64, |tensor| tensor.sorted_nonzeros()).map(Self)
    }

    fn coordinates(&self, py: Python<'_>) -> PyResult<(Vec<(usize, Memory)>, Memory)> {
        let tensor =
            self.visit(py, self.0.stored() as f64, |tensor| tensor.to(Device::Cpu)?.into_form(Form::Coordinates))?;
        let of_mode = |(mode, (width, _))| (width, Memory::new(&tensor, move |tensor| listed(tensor).0.remove(mode).1));
        let indices = listed(&tensor).0.into_iter().enumerate().map(of_mode).collect();
        Ok((indices, Memory::new(&tensor, |tensor| listed(tensor).1)))
    }
}
