//! Sets of elements, and maps from elements to elements, whose cost follows their regularity and not their size.
//!
//! A [`Block`] pairs keys with values, both of which are affine functions on a box of indices. A strided region is a
//! block that pairs positions with addresses, and so is the statement that these addresses hold those elements of some
//! input. `split` intersects two blocks, and [`BlockMap`] extends an interval map with them. The dependencies, the
//! proofs and the passes use it wherever they would use an interval map for contiguous regions.
//!
//! Blocks are the linear memory access descriptors of Paek, Hoeflinger and Padua, "Efficient and precise array access
//! analysis" (TOPLAS, 2002). This module knows nothing of schedules.

mod block;
mod index;
mod map;
mod split;
#[cfg(test)]
mod tests;

pub use block::{Block, Repeat};
pub use map::{BlockMap, join};
pub use split::Overlap;

/// The most blocks that one region, one intersection or one buffer may fall into. They take about 400 MiB.
pub const MAX_BLOCKS: usize = 1 << 22;

/// The limit of [`MAX_BLOCKS`] was reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TooIrregular;

pub type Fallible<T> = Result<T, TooIrregular>;

impl From<TooIrregular> for String {
    fn from(_: TooIrregular) -> Self {
        format!("the regions are too irregular to follow: they cut a buffer into more than {MAX_BLOCKS} pieces")
    }
}

impl From<TooIrregular> for goalc_base::Error {
    fn from(cause: TooIrregular) -> Self {
        Self::rejected(String::from(cause))
    }
}
