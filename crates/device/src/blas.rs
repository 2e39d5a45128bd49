//! Dense matrix products through cuBLAS.
#![allow(unsafe_code)]

use cudarc::cublas::sys;
use goalc_base::element::ElementType;
use goalc_base::{Error, Result};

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
    /// # Safety
    /// The context must be current, and `kept` must be this GPU's, whose queue keeps the stream alive.
    unsafe fn blas_handle(&self, kept: &mut Option<BlasHandle>) -> Result<sys::cublasHandle_t> {
        Ok(match kept {
            Some(handle) => handle.raw,
            // SAFETY: the caller promises it.
            None => kept.insert(unsafe { BlasHandle::new(self.queue.context, self.queue.stream) }?).raw,
        })
    }

    /// Queues `c[m,n] = alpha * a[m,k] * b[k,n] + beta * c[m,n]`, which does not read `c` if `beta` is zero.
    ///
    /// # Safety
    /// Each must be a row-major matrix without gaps on this GPU until that has finished, and `c` apart from the others.
    #[doc(hidden)]
    pub unsafe fn gemm_of_packed(
        &self,
        element: ElementType,
        extents: [usize; 3],
        [alpha, beta]: [f64; 2],
        [a, b, c]: [*mut u8; 3],
    ) -> Result<()> {
        let [Ok(m), Ok(n), Ok(k)] = extents.map(i32::try_from) else {
            return Err(Error::failed(format!("cuBLAS takes extents below 2^31, and these are {extents:?}")));
        };
        if m == 0 || n == 0 {
            return Ok(());
        }
        let _entered = self.enter()?;
        let mut kept = lock(&self.queue.blas);
        // SAFETY: the context has been entered.
        let handle = unsafe { self.blas_handle(&mut kept) }?;
        let plain = sys::cublasOperation_t::CUBLAS_OP_N;
        // As in `gemm`, the factors change places.
        macro_rules! call {
            ($routine:ident, $scalar:expr) => {{
                let [alpha, beta] = [alpha, beta].map($scalar);
                let (a, b, c) = (a.cast(), b.cast(), c.cast());
                sys::$routine(handle, plain, plain, n, m, k, &alpha, b, n, a, k.max(1), &beta, c, n)
            }};
        }
        // SAFETY: the caller promises the matrices, and the scalars are read before the call returns.
        let status = unsafe {
            match element {
                ElementType::F32 => call!(cublasSgemm_v2, |x| x as f32),
                ElementType::F64 => call!(cublasDgemm_v2, |x| x),
                ElementType::C64 => call!(cublasCgemm_v2, |x| sys::float2 { x: x as f32, y: 0.0 }),
                ElementType::C128 => call!(cublasZgemm_v2, |x| sys::double2 { x, y: 0.0 }),
                other => return Err(Error::failed(format!("cuBLAS does not multiply {other}"))),
            }
        };
        status.result().map_err(failure)
    }

    /// `out[batch,m,n] = a[batch,m,k] * b[batch,k,n]`, in the full precision of the type. `out` is packed.
    #[doc(hidden)]
    pub fn gemm(
        &self,
        element: ElementType,
        [batch, m, n, k]: [i32; 4],
        a: &Matrices,
        b: &Matrices,
        out: &DeviceArray<u8>,
        update: Update,
    ) -> Result<()> {
        use sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        let _entered = self.enter()?;
        let mut kept = lock(&self.queue.blas);
        // SAFETY: the context has been entered.
        let handle = unsafe { self.blas_handle(&mut kept) }?;
        // cuBLAS is column-major, so it computes the transpose of the result, as transpose(b) * transpose(a).
        let of_b = if b.is_summed_fastest { CUBLAS_OP_T } else { CUBLAS_OP_N };
        let of_a = if a.is_summed_fastest { CUBLAS_OP_N } else { CUBLAS_OP_T };
        macro_rules! call {
            ($routine:ident, $scalar:expr) => {{
                let [alpha, beta] = [1.0, f64::from(update == Update::Add)].map($scalar);
                sys::$routine(
                    handle,
                    of_b,
                    of_a,
                    n,
                    m,
                    k,
                    &alpha,
                    b.elements.as_ptr().cast(),
                    b.leading,
                    b.batch_stride,
                    a.elements.as_ptr().cast(),
                    a.leading,
                    a.batch_stride,
                    &beta,
                    out.as_ptr().cast(),
                    n,
                    i64::from(m) * i64::from(n),
                    batch,
                )
            }};
        }
        // SAFETY: callers describe views that lie within their arrays, and the scalars are read before the call returns.
        let status = unsafe {
            match element {
                ElementType::F32 => call!(cublasSgemmStridedBatched, |x| x as f32),
                ElementType::F64 => call!(cublasDgemmStridedBatched, |x| x),
                ElementType::C64 => call!(cublasCgemmStridedBatched, |x| sys::float2 { x: x as f32, y: 0.0 }),
                ElementType::C128 => call!(cublasZgemmStridedBatched, |x| sys::double2 { x, y: 0.0 }),
                other => return Err(Error::failed(format!("cuBLAS does not multiply {other}"))),
            }
        };
        status.result().map_err(failure)
    }
}
