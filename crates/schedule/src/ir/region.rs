//! Regions: the elements of a buffer that an operation reads or writes.

use std::num::NonZeroU32;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A buffer of one schedule.
// Zero is left free for enum tags, which keeps operations small. There may be millions of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BufferId(NonZeroU32);

impl BufferId {
    #[doc(hidden)]
    pub fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    #[doc(hidden)]
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }

    /// Some of this buffer's elements. A range whose end is not above its start is empty.
    pub fn region(self, elements: Range<u64>) -> Region {
        let Range { start, end } = if elements.is_empty() { 0..0 } else { elements };
        Region { buffer: self, layout: None, start, end }
    }
}

/// One of a schedule's [`Layouts`](super::Layouts).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LayoutId(pub(super) NonZeroU32);

impl LayoutId {
    pub(super) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Elements of a buffer, in some order. [`BufferId::region`] gives consecutive ones, and
/// [`Builder::region`](super::Builder::region) any others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "RegionFields")]
pub struct Region {
    #[doc(hidden)]
    pub buffer: BufferId,
    /// Without a layout, `start..end` are addresses in the buffer. With one, they are positions in that layout.
    #[doc(hidden)]
    pub layout: Option<LayoutId>,
    #[doc(hidden)]
    pub start: u64,
    #[doc(hidden)]
    pub end: u64,
}

/// A deserialised region, before its bounds are known to be in order.
#[derive(Deserialize)]
struct RegionFields {
    buffer: BufferId,
    #[serde(default)]
    layout: Option<LayoutId>,
    start: u64,
    end: u64,
}

impl TryFrom<RegionFields> for Region {
    type Error = String;

    fn try_from(RegionFields { buffer, layout, start, end }: RegionFields) -> Result<Self, String> {
        if start > end {
            return Err(format!("the region {start}..{end} ends before it starts"));
        }
        Ok(Self { buffer, layout, start, end })
    }
}

impl Region {
    #[doc(hidden)]
    pub fn len(self) -> u64 {
        self.end - self.start
    }

    #[doc(hidden)]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    #[doc(hidden)]
    pub fn is_contiguous(self) -> bool {
        self.layout.is_none()
    }

    /// The addresses of a contiguous region, or the positions of another in its layout.
    #[doc(hidden)]
    pub fn range(self) -> Range<u64> {
        self.start..self.end
    }

    /// The elements `within`, counted from this region's start.
    #[doc(hidden)]
    pub fn slice(self, within: Range<u64>) -> Self {
        if within.is_empty() {
            return self.buffer.region(0..0);
        }
        Self { start: self.start + within.start, end: self.start + within.end, ..self }
    }
}
