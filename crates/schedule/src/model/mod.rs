//! How long a schedule takes: machine descriptions, the simulator, and timelines.

mod change;
pub mod import;
mod loggopsim;
mod machine;
mod picture;
mod simulate;
#[cfg(test)]
mod tests;
mod timeline;
pub mod topology;
mod traffic;

pub use crate::loggops::LogGops;
pub use change::Change;
pub use goalc_base::costs::KernelCosts;
pub use machine::{Compute, Link, Machine};
pub use picture::{draw_graph, draw_network, draw_timelines};
pub use simulate::simulate;
pub use timeline::Timeline;

pub(crate) use simulate::simulate_matched;
#[doc(hidden)]
pub use timeline::Span;
