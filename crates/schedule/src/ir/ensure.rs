//! The `ensure` statement: a claim that some elements hold, at some place in a rank's program, what others held at the start.

use serde::{Deserialize, Serialize};

use super::{Origin, Region};

/// `ensure REGION == SOURCE of OWNER`
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Ensure {
    /// How many operations of its rank come before it, or [`Ensure::AT_END`].
    pub place: u32,
    pub region: Region,
    pub source: Region,
    pub owner: u32,
    pub origin: Origin,
}

impl Ensure {
    /// The place of a claim about the results, which is after all operations however many there come to be.
    pub const AT_END: u32 = u32::MAX;

    pub fn is_at_end(&self) -> bool {
        self.place == Self::AT_END
    }

    pub fn regions(&self) -> [Region; 2] {
        [self.region, self.source]
    }

    pub(super) fn map_regions(&mut self, map: impl FnMut(Region) -> Region) {
        [self.region, self.source] = self.regions().map(map);
    }
}
