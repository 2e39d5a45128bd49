//! NVIDIA GPUs: streams, memory and kernels. The runtime and the tensor kernels both reach CUDA through this crate.
//!
//! The driver, NVRTC and cuBLAS are loaded when they are first needed, so a build with this crate runs without them.

pub mod blas;
mod blas_handle;
pub mod compile;
mod driver;
mod gpu;
pub mod launch;
mod memory;
pub mod stream;

pub use gpu::Gpu;
pub use memory::{DeviceArray, Pinned};
