//! What the shares of a text file tell each other, so that all settle its shape, index base and type alike.

/// A summary of the entries of one share, or of several merged.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Tally {
    pub(super) entries: u64,
    /// The indices of each mode, as the file has them unless its base is stated.
    pub(super) ranges: Vec<IndexRange>,
    /// Whether some value is no whole number. It is looked for only in a file that could be a dense table.
    pub(super) has_fraction: bool,
    /// An integer that `f64` would round.
    pub(super) large_integer: Option<i64>,
}

impl Tally {
    pub fn merge(self, other: Self) -> Self {
        Self {
            entries: self.entries + other.entries,
            ranges: self.ranges.iter().zip(other.ranges).map(|(own, other)| own.union(other)).collect(),
            has_fraction: self.has_fraction || other.has_fraction,
            large_integer: self.large_integer.or(other.large_integer),
        }
    }
}

/// The least and the largest index of a mode.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct IndexRange {
    pub least: u64,
    pub largest: u64,
}

impl IndexRange {
    pub const EMPTY: Self = Self { least: u64::MAX, largest: 0 };

    #[inline(always)]
    pub fn union(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), largest: self.largest.max(other.largest) }
    }
}
