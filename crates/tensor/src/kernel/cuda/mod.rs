//! The kernels for NVIDIA GPUs. They mirror the CPU's, are methods of [`Kernels`], and give the same bits on every run.
//!
//! - `resident` is a `Tensor` on a GPU, and `dispatch` sends the operations on such tensors here.
//! - `tensor` and `operand` are the data, which `transfer` moves and `forms` converts. `sparsity` is where entries lie,
//!   with the compressed forms that are kept for them. `foreign` takes those from other libraries, and `parcels` gives
//!   them to other ranks.
//! - `sweep` does every operation that visits one set of entries, which `domain` finds, or dense loops alone. Each is a
//!   `pass`, whose kernel `source` writes and `teams` and `spans` balance. `elementwise` has the formulas of sums and
//!   functions.
//! - `contract` chooses the method of a product: a sweep, `gemm` for dense operands, `sparse` with `rows` for two sparse
//!   ones, or `masked`.
//! - `symmetry` follows that of dense tensors, which `pairs` uses in their products.
//! - `groups` sorts entries by their coordinates, with `key`, `buckets` and `radix`. `pattern` offers that to users.
//! - `lists` has the primitives that all of these use: scan, compaction and gather.
//!
//! The `.cu` files are compiled by NVRTC at first use, and each is launched from the Rust files that name it. A
//! `#[repr(C)]` struct here must match the one of its name there.

mod axes;
mod buckets;
mod contract;
mod dispatch;
mod domain;
mod elementwise;
mod foreign;
mod forms;
mod gemm;
mod groups;
mod kernels;
mod key;
mod lists;
mod masked;
mod operand;
mod pairs;
mod parcels;
mod pass;
mod pattern;
mod radix;
mod resident;
mod rows;
mod source;
mod spans;
mod sparse;
mod sparsity;
mod sweep;
mod symmetry;
mod teams;
mod tensor;
mod transfer;

pub(crate) use dispatch::Operation;
pub use foreign::{ForeignIndices, ForeignPattern};
pub use kernels::{Kernels, Real, modules};
pub use parcels::PARCEL_ALIGNMENT;
pub use pattern::{GpuEntries, GpuPattern};
pub use resident::Resident;
pub(crate) use resident::joined_on;
pub use rows::GpuMatrix;
pub use tensor::GpuTensor;
pub use transfer::unsuitable;
