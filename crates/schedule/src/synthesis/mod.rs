//! Schedules made for a [`Topology`](crate::model::topology::Topology), with the bound that no schedule can beat.
//!
//! [`synthesize`] needs no solver. It cuts a collective's data into *pieces*, and gives each piece a tree of ranks along
//! which it is broadcast or reduced. Trees are either packed so that the busiest link carries as little as possible,
//! which suits large messages, or grown breadth first, which suits small ones. List scheduling then orders the
//! messages. The simulator compares the results with each other and with the library's schedules, on the ranks as they
//! are and reordered, and the fastest is proved like any other schedule.

mod bound;
mod breadth_first;
mod design;
mod emit;
mod forest;
mod library;
mod max_flow;
mod packing;
mod pairs;
mod prices;
mod request;
mod search;
#[cfg(test)]
mod tests;
mod timetable;

pub use bound::{Bound, BoundKind, lower_bound};
pub use request::{MAX_RANKS, Request};
pub use search::{Synthesis, synthesize};

#[doc(hidden)]
pub use {
    design::Design,
    search::{Effort, search},
};
