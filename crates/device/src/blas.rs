//! Dense matrix products through cuBLAS.
#![allow(unsafe_code)]

use cudarc::cublas::sys;
use goalc_base::Result;

use crate::blas_handle::{BlasHandle, failure};
use crate::driver::lock;
use crate::gpu::Gpu;
use crate::memory::DeviceArray;

/// A batch of matrices whose elements lie side by side along one of their two directions.
pub struct Matrices {
    pub elements: DeviceArray<u8>,
    /// Whether they lie so along the index that the product sums over.
    pub is_summed_fastest: bool,
    /// The stride of the other direction.
    pub leading: i32,
    pub batch_stride: i64,
}

/// What a product does with what its result's array held.
#[derive(Clone, Copy, PartialEq)]
pub enum Update {
    Replace,
    Add,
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
        update: Update,
    ) -> Result<()> {
        use sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        let _entered = self.enter()?;
        let mut kept = lock(&self.queue.blas);
        let handle = match &mut *kept {
            Some(handle) => handle.raw,
            // SAFETY: the context has been entered, and the queue that owns the handle keeps the stream alive.
            None => kept.insert(unsafe { BlasHandle::new(self.queue.context, self.queue.stream) }?).raw,
        };
        // cuBLAS is column-major, so it computes the transpose of the result, as transpose(b) * transpose(a).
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
                    &if update == Update::Add { 1.0 } else { 0.0 },
                    out.as_ptr().cast(),
                    n,
                    i64::from(m) * i64::from(n),
                    batch,
                )
            };
        }
        // SAFETY: callers describe views that lie within their arrays, and the scalars are read before the call returns.
        let status = unsafe {
            if size == size_of::<f32>() { call!(cublasSgemmStridedBatched) } else { call!(cublasDgemmStridedBatched) }
        };
        status.result().map_err(failure)
    }
}
