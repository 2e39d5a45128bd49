//! Finds the order in which to contract a tensor network of any size, and the labels to slice. It looks at labels and
//! extents only, and takes every tensor to be dense. `goalc plan` calls it for a network file, and the program planner
//! for products with too many operands to search exactly.
//!
//! `search` is the entry. It turns a [`Network`] into a `hypergraph`, shrinks that with `simplify`, and has each thread
//! `explore` it: initial trees from `greedy` and `bisect` are improved by `anneal`, `slicing` and `reconfigure`.
//! `report` prices the best `tree` as a [`NetworkPlan`].

mod anneal;
mod bisect;
mod budget;
mod description;
mod explore;
mod greedy;
mod hypergraph;
mod path_builder;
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
