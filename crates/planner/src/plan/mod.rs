//! Planning: from a network or a program to the steps that compute it. Nothing here touches a tensor's values.
//!
//! A program's graph goes through `join`, `masks`, `order`, `schedule` and `layout`, which `planner` calls in turn.

mod cost;
mod cuts;
pub mod estimate;
mod explain;
mod given;
mod join;
pub mod layout;
mod masks;
pub mod mirror;
mod order;
mod pieces;
mod planner;
mod schedule;
pub mod stage;

pub use explain::Observed;
pub use planner::Plan;
pub use planner::{Settings, Steps, checksum};
