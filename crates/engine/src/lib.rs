//! Runs the planner's plans with the kernels of `goalc-tensor`.
//!
//! [`engine`] walks a plan over a backend: one process, a GPU or many ranks. [`distribute`] spreads tensors over ranks,
//! and moves their entries by building schedules.

pub mod distribute;
pub mod engine;

pub use distribute::{Distributed, FileShare, Layout, Ranks, Strategy};
pub use engine::{Device, DistributedEngine, Engine, Evaluation, Inputs};
