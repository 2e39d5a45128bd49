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
}

impl Pass {
    /// Every pass, in the order that works best.
    pub const ALL: &[Self] = &[Self::Dead, Self::Copies, Self::Merge, Self::Pipeline, Self::Scratch, Self::Prune];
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
