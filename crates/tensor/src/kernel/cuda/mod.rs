//! The kernels for NVIDIA GPUs, on f32 and f64. They mirror the CPU's, and are methods of [`Kernels`].
//!
//! - `resident` is a `Tensor` on a GPU, and `dispatch` sends the operations on such tensors here.
//! - `tensor` and `operand` are the data.
//! - `contract` chooses the method of a product: `gemm` for dense operands, `fused` for one sparse operand, and
//!   `sparse` with `rows` for two.
//! - `elementwise` and `dense` do sums, quotients and functions.
//! - `groups` sorts entries by their coordinates, with `key`, `buckets` and `radix`. `pattern` offers that to users.
//! - `lists` has the primitives that all of these use: scan, compaction and gather.
//!
//! The `.cu` files are compiled by NVRTC at first use, and each is launched from the Rust files that name it. A
//! `#[repr(C)]` struct here must match the one of its name there.

mod axes;
mod buckets;
mod contract;
mod dense;
mod dispatch;
mod elementwise;
mod fused;
mod gemm;
mod groups;
mod kernels;
mod key;
mod lists;
mod operand;
mod pattern;
mod radix;
mod resident;
mod rows;
mod sparse;
mod tensor;

pub(crate) use dispatch::Operation;
pub use kernels::{Kernels, Real, modules};
pub use pattern::{GpuEntries, GpuPattern};
pub use resident::Resident;
pub(crate) use resident::joined_on;
pub use rows::GpuMatrix;
pub use tensor::{GpuTensor, unsuitable};
