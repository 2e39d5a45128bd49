//! Names the part of a region that a proof has found fault with.

use crate::blocks::{Block, join};
use crate::ir::{BufferId, Region, Schedule};

/// Some positions of a region as text, for a diagnostic. If they are no one region, it shows the first.
pub fn show_part(schedule: &Schedule, region: Region, positions: &Block) -> String {
    let mut parts = Vec::new();
    let addresses = Vec::from_iter(schedule.layouts.blocks(region).into_iter().flatten().map(|block| (block, ())));
    match (join(&[(positions.keys(), ())], &addresses, |overlap, (), ()| parts.push(overlap.right())), &parts[..]) {
        (Ok(()), [part]) => show_values(schedule, region.buffer, part),
        _ => schedule.show_element(region, positions.key as u64),
    }
}

/// The elements of a buffer at a block's values as text, for a diagnostic.
pub fn show_values(schedule: &Schedule, buffer: BufferId, block: &Block) -> String {
    let mut scope = Schedule { buffers: schedule.buffers.clone(), ..Schedule::idle(1, 0..0) };
    let region = scope.layouts.region_of_values(buffer, block);
    scope.show(region).to_string()
}
