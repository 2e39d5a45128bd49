//! Dense matrix products through cuBLAS.
#![allow(unsafe_code)]

use cudarc::cublas::{result, sys};
use goalc_base::{Error, Result};

use crate::driver::{Context, lock};
use crate::{DeviceArray, Gpu};

pub struct Handle(sys::cublasHandle_t, &'static Context);

impl Drop for Handle {
    fn drop(&mut self) {
        if let Ok(_entered) = self.1.enter() {
            // SAFETY: the handle is alive, and this is its only owner.
            _ = unsafe { result::destroy_handle(self.0) };
        }
    }
}

/// A batch of matrices whose elements lie side by side along one of their two directions.
pub struct Matrices {
    pub elements: DeviceArray<u8>,
    /// Whether they lie so along the index that the product sums over.
    pub is_summed_fastest: bool,
    /// The stride of the other direction.
    pub leading: i32,
    pub batch_stride: i64,
}

fn failure(cause: result::CublasError) -> Error {
    match cause.0 {
        sys::cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => Error::too_large("the GPU has no room for cuBLAS"),
        status => Error::failed(format!("cuBLAS failed: {status:?}")),
    }
}

impl Gpu {
    /// `out[batch,m,n] = a[batch,m,k] * b[batch,k,n]`, in the full precision of reals of `size` bytes. `out` is packed.
    #[doc(hidden)]
    pub fn gemm(
        &self,
        size: usize,
        [batch, m, n, k]: [i32; 4],
        a: &Matrices,
        b: &Matrices,
        out: &DeviceArray<u8>,
    ) -> Result<()> {
        use sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        let (_entered, mut kept) = (self.enter()?, lock(&self.queue.blas));
        let handle = match &mut *kept {
            Some(handle) => handle.0,
            None => kept.insert(self.start_blas()?).0,
        };
        // cuBLAS has columns first, so it computes the transpose: b's times a's.
        let of_b = if b.is_summed_fastest { CUBLAS_OP_T } else { CUBLAS_OP_N };
        let of_a = if a.is_summed_fastest { CUBLAS_OP_N } else { CUBLAS_OP_T };
        macro_rules! call {
            ($routine:ident) => {
                sys::$routine(
                    handle,
                    of_b,
                    of_a,
                    n,
                    m,
                    k,
                    &1.0,
                    b.elements.as_ptr().cast(),
                    b.leading,
                    b.batch_stride,
                    a.elements.as_ptr().cast(),
                    a.leading,
                    a.batch_stride,
                    &0.0,
                    out.as_ptr().cast(),
                    n,
                    i64::from(m) * i64::from(n),
                    batch,
                )
            };
        }
        // SAFETY: callers describe views that lie within their arrays, and the scalars are read before the call returns.
        let status =
            unsafe { if size == 4 { call!(cublasSgemmStridedBatched) } else { call!(cublasDgemmStridedBatched) } };
        status.result().map_err(failure)
    }

    fn start_blas(&self) -> Result<Handle> {
        // SAFETY: the library may be loaded by any process.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::failed("cannot multiply on the GPU: put CUDA's libcublas on the library path"));
        }
        let handle = Handle(result::create_handle().map_err(failure)?, self.queue.context);
        // SAFETY: the stream outlives the handle, which its queue owns.
        unsafe { result::set_stream(handle.0, self.queue.stream.cast()) }.map_err(failure).map(|()| handle)
    }
}
