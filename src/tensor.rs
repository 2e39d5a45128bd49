//! The sparse tensor engine.
//!
//! | To | Use |
//! |---|---|
//! | Make, read or write a tensor | [`Tensor`], [`Entries`], [`ReadOptions`] |
//! | Store only blocks, or one of each set of equal entries | [`Tensor::from_blocks`], [`Symmetry`] |
//! | Run an einsum or a program, planned for its operands | [`Engine`], [`Program`], [`Inputs`] |
//! | Call one kernel | [`Context`] |
//! | Spread tensors over ranks | [`Ranks`], [`Layout`], [`Engine::on`] |
//! | Order a tensor network | [`NetworkSearch`] |

pub use goalc_engine::distribute::{Distributed, FileShare, Layout, Ranks, Strategy, Traffic};
pub use goalc_engine::engine::{Device, DistributedEngine, Engine, Evaluation, Forecast, Inputs};
pub use goalc_planner::network::{Network, NetworkPlan, NetworkSearch, Objective};
pub use goalc_planner::plan::Plan;
pub use goalc_planner::program::Program;
pub use goalc_tensor::io::{FileFormat, ReadAs, ReadOptions};
pub use goalc_tensor::kernel::calibrate::calibrate_cpu;
#[cfg(feature = "cuda")]
pub use goalc_tensor::kernel::calibrate::calibrate_gpu;
#[cfg(feature = "cuda")]
pub use goalc_tensor::kernel::cuda::{ForeignIndices, ForeignPattern, GpuEntries, GpuMatrix, GpuPattern, Real};
pub use goalc_tensor::kernel::{Context, Einsum, Function, Label, Labelled, Method, Operator, Subscripts};
pub use goalc_tensor::progress::show_progress;
pub use goalc_tensor::storage::memory::zeroed as zeroed_array;
pub use goalc_tensor::storage::{
    Assembly, Block, DType, Element, Entries, Form, IndexSlice, Norm, Pattern, Summary, Tensor, TensorMap,
};
pub use goalc_tensor::symmetry::Symmetry;
pub use goalc_tensor::workers::Workers;
