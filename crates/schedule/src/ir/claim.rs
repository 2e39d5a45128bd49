//! What each collective means, apart from how any schedule computes it.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use goalc_base::Error;
use serde::{Deserialize, Serialize};

use super::{BufferId, Origin, ReduceOp, Region, Schedule};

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

/// A region that must end up holding the reduction, over `ranks`, of their source elements from `offset` on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expected {
    pub region: Region,
    pub ranks: Range<u32>,
    pub offset: u64,
}

impl Claim {
    /// What each rank of a whole schedule must hold at the end, or why the buffers cannot hold this collective.
    pub fn expected(&self, schedule: &Schedule) -> Result<Vec<Vec<Expected>>, String> {
        let Some((source, target)) = self.buffers else { return Ok(vec![Vec::new(); schedule.num_ranks()]) };
        let (from, to) = (schedule.buffer(source), schedule.buffer(target));
        if from.element != to.element {
            return Err(format!("`{}` holds {}, but `{}` holds {}", from.name, from.element, to.name, to.element));
        }
        for (buffer, fits, needed) in [(from, from.role.is_input(), "in"), (to, to.role.is_output(), "out")] {
            if !fits {
                let role = if source == target { "inout" } else { needed };
                return Err(format!("`{}` must be an `{role}` buffer, not `{}`", buffer.name, buffer.role));
            }
        }
        let shape = Shape { claim: self, schedule, source, target };
        let starts = shape.block_starts()?;
        let of_rank = |rank| match self.collective {
            Collective::Alltoall => shape.exchanged(rank, &starts),
            _ => shape.expected(rank, &starts),
        };
        (0..schedule.size).map(of_rank).collect()
    }
}

struct Shape<'a> {
    claim: &'a Claim,
    schedule: &'a Schedule,
    source: BufferId,
    target: BufferId,
}

impl Shape<'_> {
    fn length(&self, buffer: BufferId, rank: u32) -> u64 {
        self.schedule.ranks[rank as usize].length(buffer)
    }

    fn require(&self, buffer: BufferId, rank: u32, needed: u64) -> Result<(), String> {
        let (name, length) = (&self.schedule.buffer(buffer).name, self.length(buffer, rank));
        if length == needed || (length > needed && self.source == self.target && !self.claim.counts.is_empty()) {
            return Ok(());
        }
        Err(format!("`{name}` has {length} elements on rank {rank}, where {} needs {needed}", self.claim.collective))
    }

    /// Running sums of the counts, stated or implied by the lengths; one more than there are counts.
    fn block_starts(&self) -> Result<Vec<u64>, String> {
        let (claim, size) = (self.claim, self.schedule.size);
        let ranks = u64::from(size);
        let blocks = if claim.collective == Collective::Alltoall { ranks * ranks } else { ranks };
        let implied = |block: u64| match claim.collective {
            Collective::Gather | Collective::Allgather if self.source != self.target => {
                self.length(self.source, block as u32)
            }
            Collective::Scatter | Collective::ReduceScatter if self.source != self.target => {
                self.length(self.target, block as u32)
            }
            _ => self.length(self.source, claim.root) / ranks,
        };
        if blocks > 1 << 26 {
            return Err(format!("an alltoall on {size} ranks is too large to prove"));
        }
        if !claim.counts.is_empty() && claim.counts.len() as u64 != blocks {
            return Err(format!("{} counts are given, where {size} ranks need {blocks}", claim.counts.len()));
        }
        let mut starts = vec![0_u64];
        for block in 0..blocks {
            let count = claim.counts.get(block as usize).copied().unwrap_or_else(|| implied(block));
            starts.push(starts[block as usize].checked_add(count).ok_or("the counts are too large")?);
        }
        Ok(starts)
    }

    fn expected(&self, rank: u32, starts: &[u64]) -> Result<Vec<Expected>, String> {
        let Self { claim, source, target, .. } = *self;
        let (size, root, in_place) = (self.schedule.size, claim.root, source == target);
        let block = |rank: u32| starts[rank as usize]..starts[rank as usize + 1];
        let (count, total) = (block(rank).end - block(rank).start, starts[size as usize]);
        // In place, a rank that holds the whole vector keeps its block where it belongs.
        let holds_all = |buffer, rank| in_place && self.length(buffer, rank) >= total;
        let own_start = |buffer, rank| if holds_all(buffer, rank) { block(rank).start } else { 0 };
        let own_length = |buffer| if holds_all(buffer, rank) { total } else { count };
        let one =
            |elements: Range<u64>, ranks, offset| vec![Expected { region: target.region(elements), ranks, offset }];
        Ok(match claim.collective {
            Collective::Gather | Collective::Allgather => {
                self.require(source, rank, own_length(source))?;
                if claim.collective == Collective::Gather && rank != root {
                    return Ok(Vec::new());
                }
                self.require(target, rank, total)?;
                (0..size).flat_map(|from| one(block(from), from..from + 1, own_start(source, from))).collect()
            }
            Collective::Scatter => {
                self.require(source, root, total)?;
                self.require(target, rank, own_length(target))?;
                let start = own_start(target, rank);
                one(start..start + count, root..root + 1, block(rank).start)
            }
            Collective::ReduceScatter => {
                self.require(source, rank, total)?;
                self.require(target, rank, own_length(target))?;
                one(0..count, 0..size, block(rank).start)
            }
            collective => {
                let length = self.length(source, root);
                self.require(source, rank, length)?;
                let ranks = match collective {
                    Collective::Bcast => root..root + 1,
                    Collective::Reduce if rank != root => return Ok(Vec::new()),
                    Collective::Exscan if rank == 0 => return Ok(Vec::new()),
                    Collective::Scan => 0..rank + 1,
                    Collective::Exscan => 0..rank,
                    _ => 0..size,
                };
                self.require(target, rank, length)?;
                one(0..length, ranks, 0)
            }
        })
    }

    fn exchanged(&self, rank: u32, starts: &[u64]) -> Result<Vec<Expected>, String> {
        let size = self.schedule.num_ranks();
        let (mut expected, mut filled) = (Vec::new(), 0);
        for from in 0..size {
            let cell = from * size + rank as usize;
            let count = starts[cell + 1] - starts[cell];
            if let Some(stated) =
                self.claim.received.get(rank as usize * size + from).filter(|&&stated| stated != count)
            {
                return Err(format!("rank {from} sends {count} elements to rank {rank}, which expects {stated}"));
            }
            let (region, offset) = (self.target.region(filled..filled + count), starts[cell] - starts[from * size]);
            expected.push(Expected { region, ranks: from as u32..from as u32 + 1, offset });
            filled += count;
        }
        self.require(self.source, rank, starts[(rank as usize + 1) * size] - starts[rank as usize * size])?;
        self.require(self.target, rank, filled)?;
        Ok(expected)
    }
}
