//! The tensor IR: the graph that the language is lowered to, that the planner rewrites and that the engine runs.

pub mod builder;
pub mod graph;
pub mod number;
pub mod symmetry;
