//! Tensors that are spread over ranks.
//!
//! An operation takes a [survey](survey) of its operands, from which all ranks choose the same [division](division) of
//! the work. Each rank [routes](route) its entries into parcels, and a [delivery](delivery) schedule brings them to the
//! kernels. Nothing here knows a transport.

mod bench;
mod block;
mod delivery;
mod division;
mod elementwise;
mod exchange;
mod files;
mod forecast;
mod grid;
mod layout;
mod memo;
mod placement;
mod post;
mod product;
mod profile;
mod projection;
mod ranks;
mod remarks;
mod route;
mod shape;
mod staging;
mod statistics;
mod survey;
mod sweep;
mod symmetry;
mod value;
mod wire;

pub use files::FileShare;
pub use grid::Strategy;
pub use layout::Layout;
pub use ranks::Ranks;
pub use value::Distributed;
