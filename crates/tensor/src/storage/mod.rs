//! How tensors are held in memory, and how they are put together.

pub mod assembly;
pub mod element;
mod foreign;
pub mod forms;
pub mod memory;
pub mod ordering;
pub mod simd;
pub(crate) mod strided;
pub mod summary;
pub mod summation;
pub mod tensor;
pub mod views;

pub use assembly::Assembly;
pub use assembly::entries::Entries;
pub use assembly::pattern::Pattern;
pub use element::{DType, Element};
pub use foreign::IndexSlice;
pub use forms::map::TensorMap;
pub use summary::{Norm, Summary};
pub use tensor::{Form, Tensor};
