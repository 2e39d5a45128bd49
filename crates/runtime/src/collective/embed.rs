//! Copies one rank's operations from a collective's own schedule into the schedule of a call, onto the caller's buffers.
//!
//! Where the two lay their data out differently, as when only one of them works in place, the data passes through scratch.

use goalc_schedule::ir::{Action, BufferId, Op, Origin, Region, Schedule};

/// Ties the source and the target of a collective's schedule to the regions that the caller has for them.
pub struct Placement {
    /// The schedule's source and target, which may be one buffer. A barrier has none.
    pub buffers: Option<(BufferId, BufferId)>,
    pub source: Region,
    pub target: Region,
    /// Whether the caller's target overwrites its source, so that the source must first be copied aside.
    pub overwrites_source: bool,
    /// Where this rank's block lies, for a schedule that keeps it inside the whole vector.
    pub block_start: u64,
}

/// Adds the operations of `inner` to `outer`. Both hold the same one rank. Buffers without a placement become scratch.
pub fn embed(outer: &mut Schedule, inner: &Schedule, placements: &[Placement]) {
    let mut embedding = Embedding {
        outer,
        inner,
        regions: vec![None; inner.buffers.len()],
        copies_before: Vec::new(),
        copies_after: Vec::new(),
    };
    for placement in placements {
        match placement.buffers {
            Some((source, target)) if source == target => embedding.place_one_buffer(placement, source),
            Some((source, target)) => embedding.place_two_buffers(placement, source, target),
            None => {}
        }
    }
    let regions: Vec<_> = (inner.buffer_ids())
        .map(|id| embedding.regions[id.index()].unwrap_or_else(|| embedding.scratch_for(id, "scratch")))
        .collect();
    let Embedding { copies_before, copies_after, .. } = embedding;
    append_copies(outer, copies_before);
    outer.append_at(inner, &regions);
    append_copies(outer, copies_after);
}

struct Embedding<'a> {
    outer: &'a mut Schedule,
    inner: &'a Schedule,
    /// The region of `outer` that each buffer of `inner` becomes.
    regions: Vec<Option<Region>>,
    copies_before: Vec<Transfer>,
    copies_after: Vec<Transfer>,
}

struct Transfer {
    from: Region,
    to: Region,
}

impl Embedding<'_> {
    fn length(&self, buffer: BufferId) -> u64 {
        self.inner.ranks[0].length(buffer)
    }

    fn scratch_for(&mut self, buffer: BufferId, purpose: &str) -> Region {
        self.outer.allocate(self.inner.ranks[0].id, purpose, self.inner.buffer(buffer).element, self.length(buffer))
    }

    /// Scratch stands in for a buffer that the caller need not have, or that may not be written.
    fn place_two_buffers(&mut self, caller: &Placement, source: BufferId, target: BufferId) {
        let reads_directly = !caller.overwrites_source
            && !self.inner.buffer(source).role.is_output()
            && caller.source.len() >= self.length(source);
        let source_region = if reads_directly { caller.source } else { self.scratch_for(source, "aside") };
        if !reads_directly {
            let to = source_region.slice(0..caller.source.len().min(self.length(source)));
            self.copies_before.push(Transfer { from: caller.source, to });
        }
        let writes_directly = caller.target.len() >= self.length(target);
        let target_region = if writes_directly { caller.target } else { self.scratch_for(target, "aside") };
        self.regions[source.index()] = Some(source_region);
        self.regions[target.index()] = Some(target_region);
    }

    /// The schedule works in place, in one buffer that is laid out as `Claim` describes.
    fn place_one_buffer(&mut self, caller: &Placement, buffer: BufferId) {
        if caller.source == caller.target {
            self.regions[buffer.index()] = Some(caller.target);
            return;
        }
        let whole = self.scratch_for(buffer, "aside");
        let within_whole = |region: Region| {
            let is_one_block = !region.is_empty() && region.len() < whole.len();
            let start = if is_one_block { caller.block_start } else { 0 };
            whole.slice(start..start + region.len())
        };
        self.copies_before.push(Transfer { from: caller.source, to: within_whole(caller.source) });
        self.copies_after.push(Transfer { from: within_whole(caller.target), to: caller.target });
        self.regions[buffer.index()] = Some(whole);
    }
}

fn append_copies(part: &mut Schedule, copies: Vec<Transfer>) {
    copies.into_iter().for_each(|Transfer { from, to }| push_copy(part, from, to));
}

/// Adds a copy that no source line stands for, unless it is empty.
pub fn push_copy(part: &mut Schedule, from: Region, to: Region) {
    let origin = Origin { offset: 0, scope: Origin::NO_SCOPE };
    if !to.is_empty() {
        part.ranks[0].push(Op { action: Action::Copy { from, to }, origin });
    }
}
