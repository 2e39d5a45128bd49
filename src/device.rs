//! NVIDIA GPUs: streams, memory and kernels. The driver, NVRTC and cuBLAS are loaded when they are first needed.
//!
//! ```no_run
//! let gpu = goalc::device::Gpu::open(0)?;
//! let array = gpu.upload(&[1.0, 2.0])?;
//! assert_eq!(gpu.download(&array)?, [1.0, 2.0]);
//! # Ok::<(), goalc::Error>(())
//! ```

#[doc(hidden)]
pub use goalc_device::ForeignStream;
pub use goalc_device::{DeviceArray, Gpu};
