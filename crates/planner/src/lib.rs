//! From a tensor program to the steps that compute it. This crate runs nothing.
//!
//! [`program`] parses `.ein` text and lowers it to the graph of [`ir`]. [`plan`] orders and fuses that graph for the
//! operands at hand, and calls [`network`] for products of many tensors.

pub mod ir;
pub mod network;
pub mod plan;
pub mod program;
mod stored;
mod subsets;

pub use network::{Network, NetworkPlan, NetworkSearch, Objective};
pub use plan::Plan;
pub use program::Program;
