//! `libgoalc_cuda.so`: the C interface of `include/goalc_cuda.h`, which also states what each function needs to be safe.
#![allow(missing_docs, clippy::missing_safety_doc)]

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};

use goalc::device::{DeviceArray, Gpu};
use goalc::tensor::{Form, GpuEntries, GpuMatrix, GpuPattern, Real};
use goalc::{Error, ErrorKind, Result};

thread_local! {
    /// What `goalc_cuda_error` returns.
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs a call and returns its C status: 0, or 1 with the message kept for `goalc_cuda_error`.
fn status(call: impl FnOnce() -> Result<()>) -> c_int {
    call().map_err(|error| LAST_ERROR.set(CString::new(error.to_string()).unwrap_or_default())).is_err().into()
}

fn usage(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Usage, message)
}

/// A count or an extent, which 32-bit indices must be able to reach.
fn size(what: &str, number: i64) -> Result<usize> {
    let fits = (0..=i64::from(i32::MAX)).contains(&number);
    fits.then_some(number as usize).ok_or_else(|| usage(format!("{what} is {number}, and not within 0 to 2^31 - 1")))
}

/// The alternative that a constant of the header stands for.
fn choice<T>(what: &str, constant: c_int, alternatives: [T; 2]) -> Result<T> {
    alternatives.into_iter().nth(constant as usize).ok_or_else(|| usage(format!("there is no {what} {constant}")))
}

/// The caller's device array, which is borrowed and never freed.
unsafe fn array<T>(start: *const c_void, len: usize) -> Result<DeviceArray<T>> {
    if start.is_null() && len > 0 {
        return Err(usage("an array that should have elements is NULL"));
    }
    // SAFETY: the caller's arrays last until the stream has finished with them.
    Ok(unsafe { DeviceArray::from_raw(start.cast(), len) })
}

#[unsafe(no_mangle)]
pub extern "C" fn goalc_cuda_error() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

/// The header's `goalc_entries`.
#[repr(C)]
pub struct Entries {
    order: c_int,
    shape: *const i64,
    indices: *const *const c_void,
    count: i64,
}

/// The header's opaque `goalc_sparse`.
pub struct Sparse {
    nnz: usize,
    indices: Vec<DeviceArray<u32>>,
    values: *mut c_void,
    /// Keeps the device memory alive: the array of values, or a [`GpuPattern`].
    owner: Box<dyn Any>,
}

impl Entries {
    unsafe fn assemble<T: Real>(&self, values: *const c_void, form: Form, gpu: &Gpu) -> Result<Sparse> {
        let (modes, count) = (0..size("the order", self.order.into())?, size("the count", self.count)?);
        // SAFETY: both host arrays have `order` items, and the device arrays `count`.
        unsafe {
            let shape = modes.clone().map(|mode| Ok(size("an extent", *self.shape.add(mode))? as u64));
            let indices = modes.map(|mode| array(*self.indices.add(mode), count)).collect::<Result<Vec<_>>>()?;
            let entries = GpuEntries::new(gpu, &shape.collect::<Result<Vec<_>>>()?, &indices)?;
            if values.is_null() {
                let pattern = entries.pattern(form)?;
                let (nnz, indices) = (pattern.nnz(), pattern.indices().to_vec());
                return Ok(Sparse { nnz, indices, values: std::ptr::null_mut(), owner: Box::new(pattern) });
            }
            let (indices, sums) = entries.assemble::<T>(&array(values, count)?, form)?;
            Ok(Sparse { nnz: sums.len(), indices, values: sums.as_ptr().cast(), owner: Box::new(sums) })
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn goalc_assemble(
    entries: &Entries,
    kind: c_int,
    values: *const c_void,
    format: c_int,
    stream: *mut c_void,
    pool: *mut c_void,
    result: *mut *mut Sparse,
) -> c_int {
    // SAFETY: the stream and pool outlive the result, for which `result` has room.
    status(|| unsafe {
        result.write(std::ptr::null_mut());
        let assemble = choice("type", kind, [Entries::assemble::<f32>, Entries::assemble::<f64>])?;
        let form = choice("format", format, [Form::Coordinates, Form::Compressed])?;
        assemble(entries, values, form, &Gpu::on_stream(stream, pool)?)
            .map(|made| result.write(Box::into_raw(Box::new(made))))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn goalc_sparse_nnz(sparse: &Sparse) -> i64 {
    sparse.nnz as i64
}

#[unsafe(no_mangle)]
pub extern "C" fn goalc_sparse_indices(sparse: &Sparse, mode: c_int) -> *const u32 {
    sparse.indices.get(mode as usize).map_or(std::ptr::null(), |indices| indices.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn goalc_sparse_values(sparse: &Sparse) -> *mut c_void {
    sparse.values
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn goalc_reassemble(
    pattern: &Sparse,
    kind: c_int,
    values: *const c_void,
    sums: *mut c_void,
) -> c_int {
    unsafe fn assemble<T: Real>(pattern: &GpuPattern, values: *const c_void, sums: *const c_void) -> Result<()> {
        // SAFETY: the arrays have the lengths that the header names.
        unsafe { pattern.assemble::<T>(&array(values, pattern.count())?, &array(sums, pattern.nnz())?) }
    }
    let pattern =
        pattern.owner.downcast_ref().ok_or_else(|| usage("this was assembled with values, so it is no pattern"));
    // SAFETY: as above.
    status(|| unsafe { choice("type", kind, [assemble::<f32>, assemble::<f64>])?(pattern?, values, sums) })
}

#[unsafe(no_mangle)]
pub extern "C" fn goalc_sparse_free(_sparse: Option<Box<Sparse>>) {}

/// The header's `goalc_csr`.
#[repr(C)]
pub struct Csr {
    rows: i64,
    columns: i64,
    nnz: i64,
    offsets: *const c_void,
    indices: *const c_void,
    values: *const c_void,
    owner: *mut Box<dyn Any>,
}

impl Csr {
    unsafe fn matrix<T>(&self) -> Result<GpuMatrix<T>> {
        let (rows, width, nnz) =
            (size("`rows`", self.rows)?, size("`columns`", self.columns)?, size("`nnz`", self.nnz)?);
        // SAFETY: these are the lengths of a valid matrix's arrays.
        unsafe {
            let (offsets, columns) = (array(self.offsets, rows + 1)?, array(self.indices, nnz)?);
            Ok(GpuMatrix { width: width as u32, offsets, columns, values: array(self.values, nnz)? })
        }
    }

    unsafe fn times<T: Real>(&self, right: &Self, gpu: &Gpu) -> Result<Self> {
        if self.columns != right.rows {
            return Err(usage(format!("`a` has {} columns, but `b` has {} rows", self.columns, right.rows)));
        }
        // SAFETY: the header asks for valid, sorted matrices.
        let product = unsafe { self.matrix::<T>()?.multiply(&right.matrix()?, gpu) }?;
        Ok(Self {
            rows: self.rows,
            columns: right.columns,
            nnz: product.columns.len() as i64,
            offsets: product.offsets.as_ptr().cast(),
            indices: product.columns.as_ptr().cast(),
            values: product.values.as_ptr().cast(),
            owner: Box::into_raw(Box::new(Box::new(product))),
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn goalc_csr_multiply(
    a: &Csr,
    b: &Csr,
    kind: c_int,
    stream: *mut c_void,
    pool: *mut c_void,
    product: *mut Csr,
) -> c_int {
    // SAFETY: the stream and pool outlive the product, for which `product` has room.
    status(|| unsafe {
        let times = choice("type", kind, [Csr::times::<f32>, Csr::times::<f64>])?;
        times(a, b, &Gpu::on_stream(stream, pool)?).map(|made| product.write(made))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn goalc_csr_free(product: &mut Csr) {
    if !product.owner.is_null() {
        // SAFETY: it is the box that the product was given, and is forgotten here.
        drop(unsafe { Box::from_raw(std::mem::take(&mut product.owner)) });
    }
}
