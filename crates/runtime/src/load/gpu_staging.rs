//! Rewrites a rank's part so that its buffers can lie on a GPU while its messages pass through the host.
//!
//! Each buffer that messages name gets a mirror. A receive fills the mirror and is followed by a copy to the GPU. A send
//! is preceded by copies of whatever the mirror lacks, so data that is only passed on is not fetched again. A mirror is
//! overwritten only where its buffer has been, so no operation waits for more than it did.

use goalc_base::Result;
use goalc_schedule::ir::{Action, BufferId, Layouts, Op, Order, Region, Role, Schedule};
use hashbrown::HashMap;
use rangemap::RangeSet;

/// Messages are cut to this size, so that one piece is copied while another travels.
pub const SEGMENT_BYTES: u64 = 2 << 20;

/// A buffer's copy in pinned host memory.
struct Mirror {
    buffer: BufferId,
    /// The elements that equal those on the GPU, at the current place in program order.
    up_to_date: RangeSet<u64>,
}

/// Where an operation is in the staged part.
struct NewPosition {
    own: u32,
    /// That of the operation which finishes its work: for a receive, the upload that follows it.
    last: u32,
}

/// The mirrors come after the part's own buffers. Its messages must be contiguous. Those of `tickets` lie on the host
/// already.
pub fn staged(mut part: Schedule, tickets: Option<BufferId>) -> Result<Schedule> {
    let mut mirrors = add_mirrors(&mut part, tickets);
    let rank = &part.ranks[0];
    let mut ops = Vec::new();
    let positions: Vec<_> = rank.ops().map(|op| stage(op, &part.layouts, &mut mirrors, &mut ops)).collect();
    let restate = |(earlier, later, order): (u32, u32, Order)| {
        let NewPosition { own, last } = positions[earlier as usize];
        (if order == Order::IRequires { own } else { last }, positions[later as usize].own, order)
    };
    let stated: Vec<_> = rank.stated().map(restate).collect();
    part.ranks[0].rebuild(ops, stated);
    part.link()?;
    Ok(part)
}

/// Adds a mirror for each buffer that messages name, as long as they need it to be.
fn add_mirrors(part: &mut Schedule, tickets: Option<BufferId>) -> HashMap<BufferId, Mirror> {
    let mut mirrors = HashMap::new();
    let regions: Vec<Region> = part.ranks[0].ops().filter_map(|op| op.action.message()?.region()).collect();
    for region in regions.into_iter().filter(|region| Some(region.buffer) != tickets) {
        let mirror = mirrors.entry(region.buffer).or_insert_with(|| {
            let original = part.buffer(region.buffer);
            let buffer = part.add_buffer(format!("pinned_{}", original.name), Role::Scratch, original.element);
            Mirror { buffer, up_to_date: RangeSet::new() }
        });
        let length = part.ranks[0].length(mirror.buffer).max(region.end);
        part.ranks[0].set_length(mirror.buffer, length);
    }
    mirrors
}

/// Appends an operation to `ops`, with the downloads that it needs before it and the upload that it needs after it.
fn stage(op: &Op, layouts: &Layouts, mirrors: &mut HashMap<BufferId, Mirror>, ops: &mut Vec<Op>) -> NewPosition {
    let copy = |from, to| Op { action: Action::Copy { from, to }, origin: op.origin };
    let mut staged_op = op.clone();
    let mut upload = None;
    if let Some(region) = op.action.message().and_then(|message| message.region())
        && let Some(mirror) = mirrors.get_mut(&region.buffer)
    {
        let mirrored = Region { buffer: mirror.buffer, ..region };
        staged_op.action.map_regions(|_, _| mirrored);
        if op.action.is_send() {
            for stale in mirror.up_to_date.gaps(&region.range()) {
                ops.push(copy(region.buffer.region(stale.clone()), mirror.buffer.region(stale)));
            }
        } else {
            upload = Some(copy(mirrored, region));
        }
        mirror.up_to_date.insert(region.range());
    } else {
        for written in op.action.writes() {
            if let Some(mirror) = mirrors.get_mut(&written.buffer) {
                mirror.up_to_date.remove(layouts.hull(written).range());
            }
        }
    }
    let own = ops.len() as u32;
    ops.push(staged_op);
    ops.extend(upload);
    NewPosition { own, last: ops.len() as u32 - 1 }
}
