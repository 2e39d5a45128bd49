//! What was proved about a schedule, and on which conditions. The default report says that nothing was.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Flow;
use crate::ir::{Collective, Group};

/// A symmetry that was established, and that shortened a proof.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SymmetryUsed {
    /// All ranks do the same, with ranks and blocks rotated.
    Rotation,
    /// All ranks do the same, up to an exclusive or of the numbers of ranks and blocks.
    Xor,
    /// The ranks differ, but their sums are the same up to a rotation.
    RotatedSums,
}

impl From<Group> for SymmetryUsed {
    fn from(group: Group) -> Self {
        match group {
            Group::Rotation => Self::Rotation,
            Group::Xor => Self::Xor,
        }
    }
}

impl fmt::Display for SymmetryUsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rotation => "by symmetry: all ranks do as rank 0 does, up to a rotation",
            Self::Xor => "by symmetry: all ranks do as rank 0 does, up to an exclusive or",
            Self::RotatedSums => "by symmetry: sums that differ by a rotation of the ranks were checked once",
        })
    }
}

/// What [`check`](crate::check::check), or loading a schedule, has proved.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Whether it was proved to finish. Only loading a very large schedule leaves that open.
    pub deadlock_free: bool,
    /// Whether it finishes only if its sends without data are buffered, as goalc's runtime then does.
    pub needs_buffering: bool,
    /// Whether messages without data have a choice of partners. The proofs then hold for the choice that LogGOPSim's
    /// default parameters make, which is also the one that goalc's runtime takes.
    pub depends_on_timing: bool,
    /// The collective that it was proved to implement.
    pub implements: Option<Collective>,
    /// The collective that it claims to implement, if it was too large for loading to prove that.
    pub unproved_claim: Option<Collective>,
    /// How many `ensure`s were proved, over all ranks.
    #[serde(default)]
    pub ensures: u64,
    /// How many it has, if it was too large for loading to prove them.
    #[serde(default)]
    pub unproved_ensures: u64,
    /// Whether all ranks get the same bits, for a collective that gives them all one result.
    pub same_bits: Option<bool>,
    /// Whether operands were proved to combine in the order of their ranks, for a collective that reduces.
    pub rank_order: Option<bool>,
    /// The symmetry that the proof used, if any.
    #[serde(default)]
    pub symmetry: Option<SymmetryUsed>,
    /// What is allowed, but may surprise.
    pub warnings: Vec<String>,
}

impl Report {
    /// What follows from having found an order of events.
    pub(super) fn of_flow(flow: &Flow) -> Self {
        Self {
            deadlock_free: true,
            needs_buffering: flow.buffering.is_some(),
            depends_on_timing: flow.matching.depends_on_timing,
            warnings: flow.buffering.iter().map(ToString::to_string).collect(),
            ..Self::default()
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.implements {
            Some(collective) => write!(f, "proved to implement {collective}")?,
            None if self.deadlock_free => f.write_str("free of deadlock")?,
            None => f.write_str("not checked for deadlock")?,
        }
        if self.needs_buffering {
            f.write_str(" if sends without data are buffered")?;
        }
        if self.depends_on_timing {
            let joint = if self.needs_buffering { "and" } else { "if" };
            write!(f, " {joint} messages without data match as they do in LogGOPSim")?;
        }
        match (self.implements, self.unproved_claim) {
            (Some(_), _) => {}
            (None, Some(claimed)) => write!(f, "; its claim to implement {claimed} was not proved")?,
            (None, None) if self.ensures + self.unproved_ensures > 0 => {}
            (None, None) => f.write_str("; it claims nothing further")?,
        }
        match (self.ensures, self.unproved_ensures) {
            (0, 0) => {}
            (1, _) => f.write_str("; its `ensure` is proved")?,
            (0, _) => f.write_str("; its `ensure`s were not proved")?,
            (proved, _) => write!(f, "; all {proved} `ensure`s are proved")?,
        }
        match self.same_bits {
            Some(true) => f.write_str("; all ranks get the same bits")?,
            Some(false) => f.write_str("; bits can differ between ranks")?,
            None => {}
        }
        match self.rank_order {
            Some(true) => f.write_str("; operands combine in rank order")?,
            Some(false) => f.write_str("; the reduction must commute")?,
            None => {}
        }
        self.symmetry.map_or(Ok(()), |symmetry| write!(f, "\n{symmetry}"))
    }
}
