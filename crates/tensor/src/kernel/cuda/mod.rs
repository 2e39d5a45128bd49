//! The kernels for NVIDIA GPUs, on f32 and f64. Each `.cu` file is launched from the Rust files that name it.

mod axes;
mod buckets;
mod contract;
mod dense;
mod elementwise;
mod fused;
mod gemm;
mod groups;
mod kernels;
mod key;
mod lists;
mod offload;
mod operand;
mod pattern;
mod radix;
mod rows;
mod sparse;
mod tensor;

pub use kernels::{Kernels, Real, modules};
pub use pattern::{GpuEntries, GpuPattern};
pub use rows::GpuMatrix;
pub use tensor::{GpuTensor, unsuitable};
