//! NumPy's operations that move a tensor's elements and do not compute with them. Each keeps the tensor's form: a
//! dense tensor becomes a view where strides can say the change, a sparse one costs what its entries do, and a tiled
//! one keeps its blocks.
//!
//! `storage/views.rs` has those that plans need too: `permute`, `slice` and `concatenate`.

pub mod broadcast;
pub mod reshape;
pub mod select;
mod tiles;
mod values;
