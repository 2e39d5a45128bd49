//! The sparse tensor engine.
//!
//! | To | Use |
//! |---|---|
//! | Make, read or write a tensor | [`Tensor`], [`Entries`], [`ReadOptions`] |
//! | Run an einsum or a program, planned for its operands | [`Engine`], [`Program`], [`Inputs`] |
//! | Call one kernel | [`Context`] |
//! | Spread tensors over ranks | [`Ranks`], [`Layout`], [`Engine::on`] |
//! | Order a tensor network | [`NetworkSearch`] |

mod distribute;
pub(crate) mod engine;
pub(crate) mod io;
pub(crate) mod kernel;
pub(crate) mod plan;
pub(crate) mod program;
mod progress;
pub(crate) mod storage;
pub(crate) mod workers;

pub use distribute::{Distributed, FileShare, Layout, Ranks, Strategy};
pub use engine::{Device, DistributedEngine, Engine, Evaluation, Inputs};
pub use io::{FileFormat, ReadOptions};
#[cfg(feature = "cuda")]
pub use kernel::cuda::{GpuEntries, GpuMatrix, GpuPattern, Real};
pub use kernel::{Context, Function, Label, Labelled, Method, Subscripts};
pub use plan::{Network, NetworkPlan, NetworkSearch, Objective, Plan};
pub use program::Program;
pub use progress::show_progress;
pub use storage::memory::{is_too_large, zeroed as zeroed_array};
pub use storage::{Assembly, DType, Element, Entries, Form, IndexSlice, Norm, Pattern, Summary, Tensor, TensorMap};
pub use workers::Workers;
