//! Arrays on a GPU that cross between libraries without a copy, as DLPack's capsules. `_devices.py` is the other half.
//!
//! goalc works on a GPU's default stream. Where the other library works on another, each waits for the other by events.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use goalc::Result;
use goalc::device::{DeviceArray, ForeignStream, Gpu};
use goalc::tensor::{self as core, DType, ForeignIndices};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::error::{exception, usage};
use crate::tensor::Tensor;

const CUDA: i32 = 2;
const FRESH: &CStr = c"dltensor";
const USED: &CStr = c"used_dltensor";
/// The code and the bits of each type.
const TYPES: [(DType, [u8; 2]); 5] = [
    (DType::I64, [0, 64]),
    (DType::F32, [2, 32]),
    (DType::F64, [2, 64]),
    (DType::C64, [5, 64]),
    (DType::C128, [5, 128]),
];
const INT32: [u8; 2] = [0, 32];

/// `DLManagedTensor`, which every version of every library takes and gives.
#[repr(C)]
struct Managed {
    data: *mut c_void,
    device_type: i32,
    device: i32,
    order: i32,
    element: [u8; 2],
    lanes: u16,
    shape: *const i64,
    /// Null for row-major elements.
    strides: *const i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// The stream of a handle that Python has from PyTorch or CuPy, or was given by a consumer.
fn stream_of(handle: usize) -> ForeignStream {
    // SAFETY: as DLPack has it, the other library answers for the streams that it names.
    unsafe { ForeignStream::new(handle) }
}

/// Another library's array, which is given back when goalc's work on it is certain to come first.
struct Borrowed {
    managed: *mut Managed,
    gpu: Gpu,
    /// The stream on which the owner would use the memory again, if that is known and outlives this.
    stream: Option<ForeignStream>,
}

// SAFETY: DLPack's deleters may be called on any thread, and nothing else touches the pointer.
unsafe impl Send for Borrowed {}
// SAFETY: as above.
unsafe impl Sync for Borrowed {}

impl Drop for Borrowed {
    fn drop(&mut self) {
        _ = self.stream.map_or_else(|| self.gpu.synchronize(), |stream| self.gpu.hand_over_to(stream));
        // SAFETY: the capsule's consumer calls the deleter, once.
        unsafe { (*self.managed).deleter.inspect(|delete| delete(self.managed)) };
    }
}

/// Another library's array on a GPU.
#[pyclass(frozen, module = "goalc._native")]
pub struct Foreign {
    pub gpu: Gpu,
    shape: Vec<u64>,
    strides: Vec<usize>,
    element: [u8; 2],
    /// From the first element to the last.
    bytes: DeviceArray<u8>,
}

#[pymethods]
impl Foreign {
    /// Takes a capsule, whose array is written on `stream`. Without one, its producer has been told goalc's stream.
    #[new]
    fn new(capsule: &Bound<'_, PyAny>, stream: Option<usize>) -> PyResult<Self> {
        // SAFETY: it checks that the object is a capsule of this name.
        let managed: *mut Managed = unsafe { ffi::PyCapsule_GetPointer(capsule.as_ptr(), FRESH.as_ptr()) }.cast();
        // SAFETY: such a capsule holds this struct until its deleter is called.
        let array = unsafe { managed.as_ref() }.ok_or_else(|| PyErr::fetch(capsule.py()))?;
        let order = usize::try_from(array.order).unwrap_or(0);
        // SAFETY: the shape and any strides have an integer for each mode.
        let list = |start: *const i64| (0..order).map(move |mode| unsafe { *start.add(mode) });
        let shape = Vec::from_iter(list(array.shape).map(i64::cast_unsigned));
        let row_major = |mode: usize| shape[mode + 1..].iter().product::<u64>() as usize;
        let strides: Option<Vec<usize>> = match array.strides.is_null() {
            true => Some((0..order).map(row_major).collect()),
            false => list(array.strides).map(|stride| stride.try_into().ok()).collect(),
        };
        let Some(strides) = strides.filter(|_| array.device_type == CUDA && array.lanes == 1) else {
            return Err(PyBufferError::new_err(
                "goalc takes arrays in a GPU's own memory that have no negative strides",
            ));
        };
        let (gpu, stream) = (Gpu::open(array.device as usize).map_err(exception)?, stream.map(stream_of));
        stream.map_or(Ok(()), |stream| gpu.wait_for(stream)).map_err(exception)?;

        let reach =
            || 1 + shape.iter().zip(&strides).map(|(&extent, stride)| (extent as usize - 1) * stride).sum::<usize>();
        let len = if shape.contains(&0) { 0 } else { reach() * usize::from(array.element[1] / 8) };
        let (start, element) = (array.data.cast::<u8>().wrapping_add(array.byte_offset as usize), array.element);
        // SAFETY: the new name makes this the capsule's consumer, and `Borrowed` keeps the memory until goalc's work on
        // it is ordered before its next use.
        let bytes = unsafe {
            ffi::PyCapsule_SetName(capsule.as_ptr(), USED.as_ptr());
            DeviceArray::from_owner(start, len, Arc::new(Borrowed { managed, gpu: gpu.clone(), stream }))
        };
        Ok(Self { gpu, shape, strides, element, bytes })
    }

    /// A tensor that reads it in place, unless tensors lack its type.
    fn tensor(&self) -> PyResult<Option<Tensor>> {
        let dtype = TYPES.iter().find(|known| known.1 == self.element).map(|known| known.0);
        let tensor = dtype.map(|dtype| {
            core::Tensor::from_device_array(&self.gpu, &self.shape, &self.strides, dtype, self.bytes.clone())
        });
        Ok(tensor.transpose().map_err(exception)?.map(Tensor))
    }
}

impl Foreign {
    pub fn indices(&self) -> Result<ForeignIndices> {
        match (&self.shape[..], &self.strides[..], self.element) {
            ([0 | 1], _, INT32) | (_, [1], INT32) => Ok(ForeignIndices::I32(self.bytes.cast())),
            ([0 | 1], _, [0, 64]) | (_, [1], [0, 64]) => Ok(ForeignIndices::I64(self.bytes.cast())),
            _ => Err(usage("the indices of a mode must be a vector of int32 or int64 without gaps")),
        }
    }
}

/// An array that another library reads. The struct comes first, so that its address is this one's.
#[repr(C)]
struct Lent {
    managed: Managed,
    /// The shape, and then the strides.
    _extents: Vec<i64>,
    _bytes: DeviceArray<u8>,
    gpu: Gpu,
    /// The consumer's stream, unless that may be gone by the time that it lets go.
    stream: Option<ForeignStream>,
}

unsafe extern "C" fn delete_lent(managed: *mut Managed) {
    // SAFETY: `capsule` made it from a box, and a deleter is called once.
    let lent = unsafe { Box::from_raw(managed.cast::<Lent>()) };
    // The consumer's work may still be queued.
    _ = lent.stream.map_or_else(|| lent.gpu.synchronize_all(), |stream| lent.gpu.wait_for(stream));
}

unsafe extern "C" fn delete_unless_taken(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule, which owns its array for as long as it has its first name.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, FRESH.as_ptr()) != 0 {
            delete_lent(ffi::PyCapsule_GetPointer(capsule, FRESH.as_ptr()).cast());
        }
    }
}

/// A capsule of a dense tensor's row-major `bytes`, for use on a stream. `lasts` says that the stream is never destroyed.
pub fn capsule<'py>(
    py: Python<'py>,
    (tensor, gpu): (&core::Tensor, &Gpu),
    bytes: DeviceArray<u8>,
    stream: Option<usize>,
    lasts: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let (shape, stream) = (tensor.shape(), stream.map(stream_of));
    stream.map_or(Ok(()), |stream| gpu.hand_over_to(stream)).map_err(exception)?;
    let strides = (0..shape.len()).map(|mode| shape[mode + 1..].iter().product());
    let extents = Vec::from_iter(shape.iter().copied().chain(strides).map(u64::cast_signed));
    let managed = Managed {
        data: bytes.as_ptr().cast(),
        device_type: CUDA,
        device: gpu.ordinal() as i32,
        order: shape.len() as i32,
        element: TYPES.iter().find(|known| known.0 == tensor.dtype()).expect("tensors hold these types").1,
        lanes: 1,
        shape: extents.as_ptr(),
        strides: extents[shape.len()..].as_ptr(),
        byte_offset: 0,
        context: std::ptr::null_mut(),
        deleter: Some(delete_lent),
    };
    let stream = stream.filter(|&stream| lasts || gpu.runs_on(stream));
    let lent = Box::into_raw(Box::new(Lent { managed, _extents: extents, _bytes: bytes, gpu: gpu.clone(), stream }));
    // SAFETY: the capsule owns the box, and the call returns a new reference or sets an exception.
    unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(lent.cast(), FRESH.as_ptr(), Some(delete_unless_taken)))
    }
}
