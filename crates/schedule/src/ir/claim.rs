//! The collectives that a schedule can claim to implement, and the arguments of such a claim.
//!
//! `expected` says what a claim requires of each buffer, and `check` proves it.

use std::fmt;
use std::str::FromStr;

use goalc_base::Error;
use serde::{Deserialize, Serialize};

use super::{BufferId, Origin, ReduceOp};

/// A collective operation, as MPI defines it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Collective {
    /// No rank leaves before all have entered.
    Barrier,
    /// Every rank gets the root's data.
    Bcast,
    /// The root gets the reduction over all ranks.
    Reduce,
    /// Every rank gets the reduction over all ranks.
    Allreduce,
    /// Each rank gets its block of the reduction over all ranks.
    ReduceScatter,
    /// Each rank gets the reduction over the ranks up to itself.
    Scan,
    /// Each rank but the first gets the reduction over the ranks before it.
    Exscan,
    /// The root gets every rank's block.
    Gather,
    /// Each rank gets its block of the root's data.
    Scatter,
    /// Every rank gets every rank's block.
    Allgather,
    /// Each rank gets its block of every rank's data.
    Alltoall,
}

/// An argument of a claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    Data,
    Source,
    Target,
    Op,
    Root,
}

impl Collective {
    /// All of them.
    pub const ALL: &[Self] = &[
        Self::Barrier,
        Self::Bcast,
        Self::Reduce,
        Self::Allreduce,
        Self::ReduceScatter,
        Self::Scan,
        Self::Exscan,
        Self::Gather,
        Self::Scatter,
        Self::Allgather,
        Self::Alltoall,
    ];

    /// Its name in `implements`, its fixed arguments, and how many lists of counts may follow them.
    #[doc(hidden)]
    pub fn signature(self) -> (&'static str, &'static [Slot], usize) {
        use Slot::{Data, Op, Root, Source, Target};
        match self {
            Self::Barrier => ("barrier", &[], 0),
            Self::Bcast => ("bcast", &[Data, Root], 0),
            Self::Reduce => ("reduce", &[Source, Target, Op, Root], 0),
            Self::Allreduce => ("allreduce", &[Source, Target, Op], 0),
            Self::ReduceScatter => ("reduce_scatter", &[Source, Target, Op], 1),
            Self::Scan => ("scan", &[Source, Target, Op], 0),
            Self::Exscan => ("exscan", &[Source, Target, Op], 0),
            Self::Gather => ("gather", &[Source, Target, Root], 1),
            Self::Scatter => ("scatter", &[Source, Target, Root], 1),
            Self::Allgather => ("allgather", &[Source, Target], 1),
            Self::Alltoall => ("alltoall", &[Source, Target], 2),
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.signature().0)
    }
}

impl FromStr for Collective {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|collective| collective.signature().0 == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
            Error::usage(format!("`{name}` is not a collective; they are {}", names.join(", ")))
        })
    }
}

/// An `implements` statement.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Claim {
    pub collective: Collective,
    /// The source and the target, which are one buffer in place. A barrier has none.
    pub buffers: Option<(BufferId, BufferId)>,
    pub op: Option<ReduceOp>,
    pub root: u32,
    /// Each rank's block or, for alltoall, a row of what it sends for each rank held. Empty if not stated.
    pub counts: Vec<u64>,
    /// For alltoall, a row of what it receives for each rank held. Empty if not stated.
    pub received: Vec<u64>,
    pub origin: Origin,
}

impl PartialEq for Claim {
    fn eq(&self, other: &Self) -> bool {
        (self.collective, self.buffers, &self.op, self.root, &self.counts)
            == (other.collective, other.buffers, &other.op, other.root, &other.counts)
    }
}
