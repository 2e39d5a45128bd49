//! How long a schedule takes: machine descriptions, the simulator, and timelines.

mod loggopsim;
mod machine;
mod picture;
mod simulate;
mod timeline;

pub use crate::loggops::LogGops;
pub use goalc_base::costs::KernelCosts;
pub use machine::{Compute, Link, Machine};
pub use picture::{draw_graph, draw_timelines};
pub use simulate::simulate;
pub use timeline::Timeline;

pub(crate) use simulate::simulate_matched;
#[doc(hidden)]
pub use timeline::Span;
