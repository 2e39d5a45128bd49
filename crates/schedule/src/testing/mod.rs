//! Helpers for the unit tests, and an oracle that shares no logic with what it tests.

mod mutants;
pub mod symbolic;
mod topologies;

pub use mutants::mutate;
pub use topologies::random_topology;

use crate::ir::Schedule;
use crate::lang::{Instance, Template};

pub fn parse(text: &str) -> Schedule {
    Template::parse("test.goal", text).and_then(|template| template.instantiate(&Instance::new())).unwrap()
}
