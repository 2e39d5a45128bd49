//! Operations on arrays and lists, over a grid of ranks.
//!
//! From [samples](sample) of the operands, every rank makes the same [survey](survey) of the work, and chooses the same
//! [division](division) of it by its [cost](cost). Each then [routes](route) its entries into parcels, an
//! [exchange](exchange) moves those, and the kernel gets them from the [landing](landing). A [filter](filter) or a
//! [halo](halo) spares a rank what it will not use.

pub mod cost;
pub mod division;
mod exchange;
mod filter;
pub mod grid;
mod halo;
mod landing;
pub mod moving;
#[cfg(feature = "cuda")]
mod on_gpu;
pub mod product;
mod profile;
mod route;
pub mod sample;
mod shipment;
mod staging;
pub mod survey;
pub mod wire;
