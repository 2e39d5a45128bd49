//! NVIDIA GPUs: streams, memory and kernels. The driver, NVRTC and cuBLAS are loaded when they are first needed.
//!
//! ```no_run
//! let gpu = goalc::device::Gpu::open(0)?;
//! let array = gpu.upload(&[1.0, 2.0])?;
//! assert_eq!(gpu.download(&array)?, [1.0, 2.0]);
//! # Ok::<(), goalc::Error>(())
//! ```

#[cfg(feature = "tensor")]
pub(crate) mod blas;
pub(crate) mod compile;
mod driver;
mod gpu;
pub(crate) mod launch;
mod memory;
pub(crate) mod stream;

pub use gpu::Gpu;
pub use memory::DeviceArray;
pub(crate) use memory::Pinned;
