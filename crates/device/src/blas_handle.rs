//! The lifetime of a cuBLAS handle. A `Gpu` owns one from its first dense product on, and `blas` uses it.
#![allow(unsafe_code)]

use cudarc::cublas::{result, sys};
use cudarc::driver::sys::CUstream;
use goalc_base::{Error, Result};

use crate::driver::Context;

pub struct BlasHandle {
    pub raw: sys::cublasHandle_t,
    context: &'static Context,
}

pub fn failure(cause: result::CublasError) -> Error {
    match cause.0 {
        sys::cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => Error::too_large("the GPU has no room for cuBLAS"),
        status => Error::failed(format!("cuBLAS failed: {status:?}")),
    }
}

impl BlasHandle {
    /// # Safety
    /// The context must be current, and the stream must outlive the result.
    pub unsafe fn new(context: &'static Context, stream: CUstream) -> Result<Self> {
        // SAFETY: the library may be loaded by any process.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::failed("cannot multiply on the GPU: put CUDA's libcublas on the library path"));
        }
        let handle = Self { raw: result::create_handle().map_err(failure)?, context };
        // SAFETY: the caller promises it.
        unsafe { result::set_stream(handle.raw, stream.cast()) }.map_err(failure)?;
        Ok(handle)
    }
}

impl Drop for BlasHandle {
    fn drop(&mut self) {
        if let Ok(_entered) = self.context.enter() {
            // SAFETY: the handle is alive, and this is its only owner.
            _ = unsafe { result::destroy_handle(self.raw) };
        }
    }
}
