//! Rewrites a rank's part so that only its copies and reductions have strided regions, as a GPU needs.
//!
//! A message or a kernel gets scratch instead of such a region, with a copy before it that packs and one after it that
//! unpacks. Each has scratch of its own, so no operation waits for more than it did.

use goalc_base::Result;
use goalc_schedule::ir::{Action, Op, Order, Schedule};

pub fn pack_messages_and_kernels(part: &mut Schedule) -> Result<()> {
    if part.layouts.is_empty() {
        return Ok(());
    }
    let rank = part.ranks[0].clone();
    let mut ops = Vec::new();
    // For each operation: its new position, and those of the copies that unpack for it.
    let mut positions = Vec::new();
    for mut op in rank.ops().cloned() {
        let mut unpacking = Vec::new();
        if !matches!(op.action, Action::Copy { .. } | Action::Reduce(_)) {
            let origin = op.origin;
            op.action.map_regions(|access, region| {
                if region.is_contiguous() {
                    return region;
                }
                let packed = part.allocate(rank.id, "strided", part.buffer(region.buffer).element, region.len());
                ops.extend(access.reads().then_some(Op { action: Action::Copy { from: region, to: packed }, origin }));
                unpacking.extend(
                    access.writes().then_some(Op { action: Action::Copy { from: packed, to: region }, origin }),
                );
                packed
            });
        }
        let own = ops.len() as u32;
        ops.push(op);
        ops.append(&mut unpacking);
        positions.push(own..ops.len() as u32);
    }
    let mut stated = Vec::new();
    for (earlier, later, order) in rank.stated() {
        let awaited = positions[earlier as usize].clone().take(if order == Order::IRequires { 1 } else { usize::MAX });
        stated.extend(awaited.map(|earlier| (earlier, positions[later as usize].start, order)));
    }
    part.ranks[0].rebuild(ops, stated);
    part.link()
}
