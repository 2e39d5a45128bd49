//! NVIDIA GPUs: streams, memory and kernels. The driver, NVRTC and cuBLAS are loaded when they are first needed.

pub mod blas;
pub mod compile;
mod driver;
mod gpu;
pub mod launch;
mod memory;
pub mod stream;

pub use gpu::Gpu;
pub use memory::DeviceArray;
pub use memory::Pinned;
