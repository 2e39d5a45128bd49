//! Memory that crosses between Python and Rust without a copy, through the buffer protocol.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::Arc;

use goalc::schedule::{Element, ElementType};
use goalc::tensor::{DType, Tensor};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::tensor::with_type;

/// This machine's byte order, in the notation of Python's `struct`.
const NATIVE_ORDER: u8 = if cfg!(target_endian = "little") { b'<' } else { b'>' };

/// A Python array of at least one dimension. It stays alive, and where it is, for as long as a clone of this does.
#[derive(Clone)]
pub struct Array(pub Arc<PyUntypedBuffer>);

impl FromPyObject<'_, '_> for Array {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(Arc::new(PyUntypedBuffer::get(&object)?)))
    }
}

impl Array {
    /// The type of its elements, if goalc has it and they are aligned and in this machine's byte order.
    pub fn element(&self) -> Option<ElementType> {
        // Arrays from files often spell out the byte order, even where it is this machine's.
        let code = match self.0.format().to_bytes() {
            [b'@' | b'=' | b'^' | NATIVE_ORDER, code @ ..] | code => code,
        };
        let (element, alignment) = match (code, self.0.item_size()) {
            (b"B", 1) => (ElementType::U8, 1),
            (b"i" | b"l", 4) => (ElementType::I32, 4),
            (b"I" | b"L", 4) => (ElementType::U32, 4),
            (b"l" | b"q", 8) => (ElementType::I64, 8),
            (b"L" | b"Q", 8) => (ElementType::U64, 8),
            (b"e", 2) => (ElementType::F16, 2),
            // The buffer protocol has no code for it, so it comes as its bits.
            (b"H", 2) => (ElementType::BF16, 2),
            (b"f", 4) => (ElementType::F32, 4),
            (b"d", 8) => (ElementType::F64, 8),
            (b"Zf", 8) => (ElementType::C64, 4),
            (b"Zd", 16) => (ElementType::C128, 8),
            _ => return None,
        };
        (self.0.buf_ptr().addr().is_multiple_of(alignment) && self.0.suboffsets().is_none()).then_some(element)
    }

    /// The memory from the first element to the last, and the strides in elements, if those are whole and not negative.
    pub fn strided<T: Element>(&self) -> Option<(Span<T>, Vec<usize>)> {
        self.element().filter(|&element| element == T::TYPE)?;
        let in_elements = |&bytes: &isize| {
            usize::try_from(bytes).ok().filter(|bytes| bytes % size_of::<T>() == 0).map(|bytes| bytes / size_of::<T>())
        };
        let strides: Vec<usize> = self.0.strides().iter().map(in_elements).collect::<Option<_>>()?;
        let len = match self.0.shape() {
            shape if shape.contains(&0) => 0,
            shape => 1 + shape.iter().zip(&strides).map(|(extent, stride)| (extent - 1) * stride).sum::<usize>(),
        };
        Some((Span { array: self.clone(), len, element: PhantomData }, strides))
    }

    /// The elements, if they are contiguous.
    pub fn packed<T: Element>(&self) -> Option<Span<T>> {
        self.strided().filter(|_| self.0.is_c_contiguous()).map(|(span, _)| span)
    }
}

/// The memory of an [`Array`] of `T`.
pub struct Span<T> {
    array: Array,
    len: usize,
    element: PhantomData<T>,
}

impl<T> AsRef<[T]> for Span<T> {
    fn as_ref(&self) -> &[T] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: `strided` checked the type and the alignment, and that so many elements lie between the array's first
        // and last, which the buffer keeps in place. As with NumPy's own functions, no thread may write to an array
        // while a call reads it.
        unsafe { std::slice::from_raw_parts(self.array.0.buf_ptr().cast(), self.len) }
    }
}

/// Some of a tensor's memory, which Python may read as bytes.
#[pyclass(frozen, module = "goalc._native")]
pub struct Memory {
    tensor: Tensor,
    part: Box<Part>,
}

type Part = dyn Fn(&Tensor) -> &[u8] + Send + Sync;

impl Memory {
    pub fn new(tensor: &Tensor, part: impl Fn(&Tensor) -> &[u8] + Send + Sync + 'static) -> Self {
        Self { tensor: tensor.clone(), part: Box::new(part) }
    }
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(this: &Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let bytes = (this.get().part)(&this.get().tensor);
        let (start, len) = (bytes.as_ptr().cast_mut().cast(), bytes.len() as isize);
        // SAFETY: Python passes a view to fill. It is read-only and keeps `this` alive, whose tensor never changes.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, 1, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// A tensor that reads Python's memory in place. Python says whether that is a shared mapping of a file.
pub fn tensor_on<T: goalc::tensor::Element>(
    shape: &[u64],
    strides: &[usize],
    memory: impl AsRef<[T]> + Send + Sync + 'static,
    is_in_file: bool,
) -> goalc::Result<Tensor> {
    match is_in_file {
        // SAFETY: `_importing.py` has found the array to be a view of such a mapping, which the buffer keeps open.
        true => unsafe { Tensor::from_mapping(shape, strides, memory) },
        false => Tensor::from_strided(shape, strides, memory),
    }
}

/// All elements of a result, which Python may write to because no tensor shares them.
#[pyclass(module = "goalc._native")]
pub struct OwnedArray {
    values: Box<dyn Bytes>,
    /// The shape, the type and the strides in bytes.
    #[pyo3(get)]
    layout: (Vec<u64>, &'static str, Vec<usize>),
}

trait Bytes: Send + Sync {
    /// The address and the length. No reference to the bytes is made, since Python may hold pointers to them.
    fn span(&mut self) -> (*mut u8, usize);
}

impl<T: Element + Send + Sync> Bytes for Vec<T> {
    fn span(&mut self) -> (*mut u8, usize) {
        (self.as_mut_ptr().cast(), self.len() * size_of::<T>())
    }
}

impl OwnedArray {
    pub fn new(tensor: Tensor) -> goalc::Result<Self> {
        let (shape, dtype) = (tensor.shape().to_vec(), tensor.dtype());
        let array = with_type!(DType, dtype, {
            Some(tensor.into_array::<T>().map(|(values, strides)| (Box::new(values) as Box<dyn Bytes>, strides)))
        });
        let (values, strides) = array.expect("tensors hold these types")?;
        let strides = strides.into_iter().map(|stride| stride.saturating_mul(dtype.size())).collect();
        Ok(Self { values, layout: (shape, dtype.name(), strides) })
    }
}

#[pymethods]
impl OwnedArray {
    unsafe fn __getbuffer__(this: &Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let (start, len) = this.borrow_mut().values.span();
        // SAFETY: Python passes a view to fill, which keeps `this` alive. Rust neither reads nor moves the values again,
        // and any bytes are valid for their type.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start.cast(), len as isize, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// A result, in the form that the caller asked for.
#[derive(IntoPyObject)]
pub enum Output {
    Tensor(crate::tensor::Tensor),
    Array(OwnedArray),
}

impl Output {
    /// It reads none of Python's arrays.
    pub fn new(tensor: Tensor, as_array: bool) -> goalc::Result<Self> {
        match as_array {
            true => OwnedArray::new(tensor).map(Self::Array),
            false => Ok(Self::Tensor(crate::tensor::Tensor(tensor.into_owned()?))),
        }
    }
}
