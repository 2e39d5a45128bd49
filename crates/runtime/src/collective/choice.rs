//! The outcome of selection, which tuning files also store.

use serde::{Deserialize, Serialize};

/// The smallest segment, in bytes. Below it, a message's fixed costs outweigh what pipelining gains.
pub const SMALLEST_SEGMENT: u64 = 1 << 10;

/// A way to run a collective.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Choice {
    /// The schedule's name, such as `allreduce/ring`.
    pub algorithm: String,
    /// The bytes into which its messages are cut, if they are.
    pub segment: Option<u64>,
    /// Whether the MPI library's own collective is known to be faster.
    #[serde(default)]
    pub mpi_is_faster: bool,
}

impl Choice {
    pub(super) fn new(algorithm: &str, segment: Option<u64>) -> Self {
        Self { algorithm: algorithm.to_owned(), segment, mpi_is_faster: false }
    }
}
