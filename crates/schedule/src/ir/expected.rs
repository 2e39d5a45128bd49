//! What each collective means, apart from how any schedule computes it.
//!
//! The definitions are those of the MPI standard. The proof compares a schedule's symbolic results with them, and
//! `goalc run` its real ones.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{BufferId, Claim, Collective, Region, Schedule};

/// The most blocks in a claim: an alltoall on 8,192 ranks. Their offsets alone take 512 MiB.
const MAX_BLOCKS: u64 = 1 << 26;

/// A region that must end up holding the reduction, over `ranks`, of their source elements from `offset` on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expected {
    pub region: Region,
    pub ranks: Range<u32>,
    pub offset: u64,
}

impl Claim {
    /// What each rank of a whole schedule, or its representative, must hold at the end. An error says why the buffers
    /// cannot hold this collective.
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
        let definition = Definition { claim: self, schedule, source, target };
        let starts = definition.block_starts()?;
        let of_rank = |rank| match self.collective {
            Collective::Alltoall if schedule.symmetry.is_some() => definition.expected_of_equal_alltoall(&starts),
            Collective::Alltoall => definition.expected_of_alltoall(rank, &starts),
            _ => definition.expected(rank, &starts),
        };
        schedule.ranks.iter().map(|rank| of_rank(rank.id)).collect()
    }
}

/// A claim with data, and the whole schedule whose buffer lengths it must fit.
struct Definition<'a> {
    claim: &'a Claim,
    schedule: &'a Schedule,
    source: BufferId,
    target: BufferId,
}

impl Definition<'_> {
    fn length(&self, buffer: BufferId, rank: u32) -> u64 {
        self.schedule.length_on(rank, buffer)
    }

    fn require_length(&self, buffer: BufferId, rank: u32, needed: u64) -> Result<(), String> {
        let (name, length) = (&self.schedule.buffer(buffer).name, self.length(buffer, rank));
        let may_be_longer = self.source == self.target && !self.claim.counts.is_empty();
        if length == needed || (length > needed && may_be_longer) {
            return Ok(());
        }
        Err(format!("`{name}` has {length} elements on rank {rank}, where {} needs {needed}", self.claim.collective))
    }

    /// Running sums of the counts, stated or implied by the lengths; one more than there are counts.
    fn block_starts(&self) -> Result<Vec<u64>, String> {
        let (claim, size) = (self.claim, self.schedule.size);
        let ranks = u64::from(size);
        let rows = if claim.collective == Collective::Alltoall { self.schedule.ranks.len() as u64 } else { 1 };
        let blocks = rows * ranks;
        let implied = |block: u64| match claim.collective {
            Collective::Gather | Collective::Allgather if self.source != self.target => {
                self.length(self.source, block as u32)
            }
            Collective::Scatter | Collective::ReduceScatter if self.source != self.target => {
                self.length(self.target, block as u32)
            }
            _ => self.length(self.source, claim.root) / ranks,
        };
        if blocks > MAX_BLOCKS {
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
        let (size, root) = (self.schedule.size, claim.root);
        let in_place = source == target;
        let block = |rank: u32| starts[rank as usize]..starts[rank as usize + 1];
        let count = block(rank).end - block(rank).start;
        let total = starts[size as usize];
        // In place, a rank that holds the whole vector keeps its block where it belongs.
        let holds_all = |buffer, rank| in_place && self.length(buffer, rank) >= total;
        let own_start = |buffer, rank| if holds_all(buffer, rank) { block(rank).start } else { 0 };
        let own_length = |buffer| if holds_all(buffer, rank) { total } else { count };
        let one =
            |elements: Range<u64>, ranks, offset| vec![Expected { region: target.region(elements), ranks, offset }];
        Ok(match claim.collective {
            Collective::Gather | Collective::Allgather => {
                self.require_length(source, rank, own_length(source))?;
                if claim.collective == Collective::Gather && rank != root {
                    return Ok(Vec::new());
                }
                self.require_length(target, rank, total)?;
                (0..size).flat_map(|from| one(block(from), from..from + 1, own_start(source, from))).collect()
            }
            Collective::Scatter => {
                self.require_length(source, root, total)?;
                self.require_length(target, rank, own_length(target))?;
                let start = own_start(target, rank);
                one(start..start + count, root..root + 1, block(rank).start)
            }
            Collective::ReduceScatter => {
                self.require_length(source, rank, total)?;
                self.require_length(target, rank, own_length(target))?;
                one(0..count, 0..size, block(rank).start)
            }
            collective => {
                let length = self.length(source, root);
                self.require_length(source, rank, length)?;
                let ranks = match collective {
                    Collective::Bcast => root..root + 1,
                    Collective::Reduce if rank != root => return Ok(Vec::new()),
                    Collective::Exscan if rank == 0 => return Ok(Vec::new()),
                    Collective::Scan => 0..rank + 1,
                    Collective::Exscan => 0..rank,
                    _ => 0..size,
                };
                self.require_length(target, rank, length)?;
                one(0..length, ranks, 0)
            }
        })
    }

    /// Rank 0 gets the first block of every rank.
    fn expected_of_equal_alltoall(&self, starts: &[u64]) -> Result<Vec<Expected>, String> {
        for buffer in [self.source, self.target] {
            self.require_length(buffer, 0, starts[self.schedule.num_ranks()])?;
        }
        let block = |(from, edges): (u32, &[u64])| Expected {
            region: self.target.region(edges[0]..edges[1]),
            ranks: from..from + 1,
            offset: 0,
        };
        Ok((0..).zip(starts.windows(2)).map(block).collect())
    }

    fn expected_of_alltoall(&self, rank: u32, starts: &[u64]) -> Result<Vec<Expected>, String> {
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
            let region = self.target.region(filled..filled + count);
            let offset = starts[cell] - starts[from * size];
            expected.push(Expected { region, ranks: from as u32..from as u32 + 1, offset });
            filled += count;
        }
        self.require_length(self.source, rank, starts[(rank as usize + 1) * size] - starts[rank as usize * size])?;
        self.require_length(self.target, rank, filled)?;
        Ok(expected)
    }
}
