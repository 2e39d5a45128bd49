//! Orders and slices a network of any size, from its structure alone.

mod anneal;
mod bisect;
mod budget;
mod description;
mod explore;
mod greedy;
mod hypergraph;
mod merger;
mod reconfigure;
mod report;
mod search;
mod simplify;
mod slicing;
mod tree;

pub use description::Network;
pub use report::NetworkPlan;
pub use search::{NetworkSearch, Objective};

/// Pairs to contract. Inputs count from 0, and each result takes the next number.
type Path = Vec<[usize; 2]>;
