//! The wiring of a network: ranks and switches, and the links between them.
//!
//! A [`Machine`](crate::model::Machine) may have a [`Topology`]. The simulator then routes each message over it, and
//! [`synthesis`](crate::synthesis) makes schedules for it.

mod file;
mod graph;
mod load;
mod routes;

pub use graph::{Link, MAX_LINKS, MAX_VERTICES, Topology, Vertex};
pub use load::Load;

pub(crate) use graph::Edge;
pub(crate) use routes::{Distance, Route, Router};
