//! Tensors that are spread over ranks.
//!
//! A [value](value) is an array cut into windows, a list of entries, or tiles with owners. Every rank knows where all of
//! an array or of a tiled tensor lies, so each works out its own part of an operation without talking. A list is first
//! [inspected](census).
//!
//! - `blocks` divides operations on arrays and lists over a grid of ranks, and `tiles` those on tiled tensors.
//! - Both describe what must move as parcels, and [`transfer`] runs a schedule of `schedules/tensor/` on those.
//! - [`control`] has all other traffic, and [`kept`] what lets a repeated operation do without it.

mod block;
mod blocks;
mod canvas;
mod census;
mod contraction;
mod control;
mod elementwise;
mod files;
mod kept;
mod layout;
mod pieces;
mod placement;
mod ranks;
mod residence;
mod shape;
mod statistics;
mod sweep;
mod symmetry;
mod terms;
mod tiles;
mod transfer;
mod value;

pub(crate) use blocks::cost::Site;
pub use blocks::grid::Strategy;
pub use control::Traffic;
pub(crate) use control::trace::Span;
pub use files::FileShare;
pub use layout::Layout;
pub use ranks::Ranks;
pub use value::Distributed;
