//! NVIDIA GPUs: streams, memory and kernels. The runtime and the tensor kernels both reach CUDA through this crate.
//!
//! The driver, NVRTC and cuBLAS are loaded when they are first needed, so a build with this crate runs without them.

pub mod blas;
mod blas_handle;
pub mod compile;
mod driver;
mod exchange;
mod gpu;
pub mod ipc;
pub mod launch;
mod memory;
pub mod stream;

pub use exchange::ForeignStream;
pub use gpu::Gpu;
pub use memory::{DeviceArray, Pinned};
