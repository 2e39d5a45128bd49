//! Rewrites a rank's part so that its buffers can lie on a GPU while its messages pass through the host.
//!
//! Each buffer that messages name gets a mirror. A receive fills the mirror and is followed by a copy to the GPU. A send
//! is preceded by copies of whatever the mirror lacks, so data that is only passed on is not fetched again. A mirror is
//! overwritten only where its buffer has been, so no operation waits for more than it did.

use goalc_base::Result;
use goalc_schedule::ir::{Action, BufferId, Op, Order, Region, Role, Schedule};
use goalc_schedule::passes;
use hashbrown::HashMap;
use rangemap::RangeSet;

/// Messages are cut to this size, so that one piece is copied while another travels.
const SEGMENT_BYTES: u64 = 2 << 20;

/// The mirrors come after the part's own buffers.
pub fn staged(mut part: Schedule) -> Result<Schedule> {
    passes::cut(&mut part, SEGMENT_BYTES)?;
    let mut mirrors: HashMap<BufferId, (BufferId, RangeSet<u64>)> = HashMap::new();
    for region in Vec::from_iter(part.ranks[0].ops().filter_map(|op| op.action.message()?.region())) {
        let buffer = part.buffer(region.buffer).clone();
        let add =
            || (part.add_buffer(format!("pinned_{}", buffer.name), Role::Scratch, buffer.element), RangeSet::new());
        let mirror = mirrors.entry(region.buffer).or_insert_with(add).0;
        let length = part.ranks[0].length(mirror).max(region.end);
        part.ranks[0].set_length(mirror, length);
    }
    let rank = &part.ranks[0];
    // For each operation: what it became, and what ends it.
    let (mut ops, mut places) = (Vec::new(), Vec::new());
    for op in rank.ops() {
        let (mut own, copy) = (op.clone(), |from, to| Op { action: Action::Copy { from, to }, origin: op.origin });
        let mut upload = None;
        if let Some(region) = op.action.message().and_then(|message| message.region()) {
            let (mirror, current) = mirrors.get_mut(&region.buffer).expect("every message has a mirror");
            let mirrored = Region { buffer: *mirror, ..region };
            own.action.map_regions(|_, _| mirrored);
            if op.action.is_send() {
                let range = region.range();
                ops.extend(current.gaps(&range).map(|gap| copy(region.buffer.region(gap.clone()), mirror.region(gap))));
            } else {
                upload = Some(copy(mirrored, region));
            }
            current.insert(region.range());
        } else {
            for written in op.action.writes() {
                mirrors.get_mut(&written.buffer).into_iter().for_each(|(_, current)| current.remove(written.range()));
            }
        }
        let place = ops.len() as u32;
        ops.extend([own].into_iter().chain(upload));
        places.push((place, ops.len() as u32 - 1));
    }
    let stated = rank.stated().map(|(earlier, later, order)| {
        let (start, end) = places[earlier as usize];
        (if order == Order::IRequires { start } else { end }, places[later as usize].0, order)
    });
    let stated: Vec<_> = stated.collect();
    part.ranks[0].rebuild(ops, stated);
    part.link().map(|()| part)
}
