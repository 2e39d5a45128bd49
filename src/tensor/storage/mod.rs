//! How tensors are held in memory, and how they are put together.

mod align;
mod assembly;
pub(crate) mod coordinates;
pub(crate) mod dense;
pub(crate) mod element;
pub(crate) mod entries;
mod fibres;
mod foreign;
pub(crate) mod grouped;
pub(crate) mod groups;
pub(crate) mod indices;
pub(crate) mod keys;
mod map;
pub(crate) mod memory;
mod pattern;
pub(crate) mod pool;
mod runs;
pub(crate) mod simd;
pub(crate) mod sort;
pub(crate) mod strided;
pub(crate) mod summary;
pub(crate) mod tensor;
pub(crate) mod views;

pub use assembly::Assembly;
pub use element::{DType, Element};
pub use entries::Entries;
pub use foreign::IndexSlice;
pub use map::TensorMap;
pub use pattern::Pattern;
pub use summary::{Norm, Summary};
pub use tensor::{Form, Tensor};
