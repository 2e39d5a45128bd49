//! Tensors in one process: how they are stored, read and written, and the kernels that compute with them on the CPU and
//! on a GPU. This crate knows nothing of programs, schedules or ranks.

pub mod io;
pub mod kernel;
pub mod progress;
pub mod shape;
pub mod storage;
pub mod symmetry;
pub mod workers;

pub use io::{FileFormat, ReadAs, ReadOptions};
pub use kernel::{Context, Einsum, Function, Label, Labelled, Method, Subscripts};
pub use storage::{
    Assembly, Block, DType, Device, Element, Entries, Form, IndexSlice, Norm, Pattern, Summary, Tensor, TensorMap,
};
pub use symmetry::Symmetry;
