//! The names of the passes, as the command and the reports spell them.

use std::fmt;
use std::str::FromStr;

use goalc_base::{Error, Result};
use serde::Serialize;

/// One kind of rewrite.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pass {
    /// Removes operations whose results nobody reads.
    Dead,
    /// Uses data where it already is, instead of copying it.
    Copies,
    /// Makes one message of several between a pair of ranks.
    Merge,
    /// Cuts messages, and the copies and reductions between them, into segments.
    Pipeline,
    /// Lets values share scratch memory, where that makes nothing wait.
    Scratch,
    /// Removes stated dependencies that others imply.
    Prune,
    /// Doubles scratch where that lets a transfer run beside a kernel, by at most 256 MiB a rank.
    Overlap,
    /// Sends data that several ranks get along a tree or a pipelined chain, and to each host once.
    Relay,
    /// Packs a strided region once for all the messages that send it.
    Pack,
    /// Makes one message of many small ones between two hosts, through a leader on each.
    Leaders,
    /// Replaces a claimed reduction by a faster algorithm, which can change the last bits of its results. It is not
    /// among [`Pass::ALL`], and goes before the others wherever it is listed.
    Reassociate,
}

impl Pass {
    /// Every pass that keeps all bits, in the order that works best.
    pub const ALL: &[Self] = &[
        Self::Dead,
        Self::Copies,
        Self::Overlap,
        Self::Relay,
        Self::Pack,
        Self::Merge,
        Self::Leaders,
        Self::Pipeline,
        Self::Scratch,
        Self::Prune,
    ];

    /// Those that neither reroute data nor double scratch, for schedules whose routes and memory were chosen already.
    #[doc(hidden)]
    pub const KEEPING_STRUCTURE: &[Self] =
        &[Self::Dead, Self::Copies, Self::Merge, Self::Pipeline, Self::Scratch, Self::Prune];
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Pass {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|pass| pass.to_string().eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
            Error::usage(format!("`{name}` is not a pass; they are {}", names.join(", ")))
        })
    }
}
