//! The declaration of a buffer, which all ranks share. Its length is each rank's own, and is kept with the rank.

use goalc_base::element::ElementType;
use serde::{Deserialize, Serialize};

/// Who fills a buffer, and who may read it afterwards.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Role {
    /// Filled by the host and never written.
    In,
    /// Starts unwritten; the host reads it afterwards.
    Out,
    /// Filled by the host, which reads it afterwards.
    InOut,
    /// Starts unwritten, and belongs to the runtime.
    Scratch,
}

impl Role {
    /// Whether the buffer holds the host's data when a run starts.
    pub fn is_input(self) -> bool {
        matches!(self, Self::In | Self::InOut)
    }

    /// Whether the host reads the buffer when a run ends.
    pub fn is_output(self) -> bool {
        matches!(self, Self::Out | Self::InOut)
    }
}

/// An array that exists on every rank, perhaps with different lengths.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Buffer {
    /// The name by which the host binds it.
    pub name: String,
    /// Who fills and reads it.
    pub role: Role,
    /// The type of its elements.
    pub element: ElementType,
    /// The extents of its axes after the first, if it has any and all ranks have the same. They serve only to name its
    /// elements, and the host always binds it as one flat array.
    #[serde(default)]
    pub row_shape: Vec<u64>,
}
