//! Planning: from a program's graph to the stages that compute it. Nothing here touches a tensor's values.
//!
//! `planner` is the entry, and decides what to do about a memory limit. It calls `passes`, which takes the graph through
//!
//! | Module | What it does |
//! |---|---|
//! | `algebra`, `orbits` | Rewrite sums and products, so that there is less to compute |
//! | `join` | Joins chains of products into single ones |
//! | `formulas` | Joins elementwise work into sweeps, before `masks` and again after `order` |
//! | `masks` | Restricts nodes to the entries that a sparse factor further on needs |
//! | `order` | Turns each product into pairwise steps and fused passes |
//! | `sampling` | Corrects the `estimate` of large sparse results by samples, which the engine computes |
//! | `sequence` | Groups the steps into stages, for each of which `cuts` finds the loops and `pieces` the tasks |
//! | `fusion` | Finds the stages that one kernel can compute together, row by row |
//!
//! `cost` prices all of these, and `tiles` makes the estimates of tiled tensors exact. The result is a [`Plan`], in `steps`, whose orders of modes `layout` chooses.
//! `saved` is the form in which it is kept.

mod advice;
mod algebra;
mod cluster;
mod cost;
mod cuts;
pub mod estimate;
mod explain;
mod formulas;
pub mod fusion;
mod given;
mod join;
pub mod layout;
mod lower_bound;
mod masks;
pub mod mirror;
mod orbits;
mod order;
mod passes;
mod pieces;
mod planner;
mod refit;
mod sampling;
mod saved;
mod sequence;
mod settings;
pub mod stage;
mod steps;
mod tiles;

pub use cluster::Cluster;
pub use explain::Observed;
pub use planner::{Request, Tried};
pub use sampling::Sampler;
pub use settings::Settings;
pub use steps::{Plan, Steps, checksum};
