//! Tiled tensors: dense blocks, of which those that are zero are absent, and of each orbit under a symmetry only one is kept.
//!
//! - `partition` cuts a mode into parts, and `map` says which tiles there are.
//! - `tiled` adds the values, and reads any tile of a finer grid through a `view`.
//! - `pairing` and `cover` give the maps of products and of sums, without values.
//! - `convert` goes to and from the other forms, `find` looks for blocks in those, and `blocks` is what users call.
//! - `partial` takes some tiles of a tensor, for one of several holders.

mod blocks;
pub mod convert;
pub mod cover;
pub mod find;
pub mod map;
pub mod pairing;
mod partial;
pub mod partition;
pub mod tiled;
pub mod view;

pub use blocks::Block;
pub use map::TileMap;
pub use tiled::Tiled;
