//! How tensors are held in memory, and how they are built.
//!
//! - `tensor` is the type that users see: a shape, and values of some `element` type in one of the `forms`, or in `tiles`.
//! - `device` says whether those lie on the host or on a GPU.
//! - `sparsity` is where a sparse tensor has entries, which several tensors may share.
//! - `assembly` turns unsorted entries with duplicates into a tensor, with the sorts of `ordering`.
//! - `views`, `summary` and `foreign` rearrange a tensor, measure it, and share its arrays with other libraries.
//! - `updates` adds a few entries to a dense tensor without copying it.
//! - `memory`, `strided`, `summation` and `simd` are what these and the kernels build their loops from.

pub mod assembly;
pub mod boxes;
mod device;
pub mod element;
mod foreign;
pub mod forms;
pub(crate) mod kept;
pub(crate) mod matching;
pub mod memory;
pub mod ordering;
pub mod simd;
pub(crate) mod sparsity;
pub(crate) mod strided;
pub mod summary;
pub mod summation;
pub mod tensor;
pub mod tiles;
mod updates;
pub mod views;

pub use assembly::Assembly;
pub use assembly::entries::Entries;
pub use assembly::pattern::Pattern;
pub use device::Device;
pub use element::{DType, Element};
pub use foreign::IndexSlice;
pub use forms::map::TensorMap;
pub use summary::{Norm, Summary};
pub use tensor::{Form, Tensor};
pub use tiles::Block;
