//! Moves a schedule whose bound buffers are contiguous onto strided memory, such as MPI's derived datatypes describe.
//!
//! Its messages stay the same, so the other ranks need not know.

use goalc_base::Result;
use goalc_schedule::ir::{Layout, Schedule};

use super::embed::push_copy;

/// `layouts` says for the first buffers of one rank's part where their elements lie, if not one after the other.
pub fn lay_out(inner: &Schedule, layouts: &[Option<Layout>]) -> Result<Schedule> {
    let rank = &inner.ranks[0];
    let mut outer = Schedule::idle(inner.num_ranks() as u32, std::iter::once(rank.id));
    for (id, buffer) in inner.buffer_ids().zip(&inner.buffers) {
        let layout = layouts.get(id.index()).and_then(Option::as_ref);
        outer.add_buffer(buffer.name.clone(), buffer.role, buffer.element);
        outer.ranks[0].set_length(id, layout.map_or(rank.length(id), |layout| layout.hull().end));
    }

    let mut homes = Vec::from_iter(inner.buffer_ids().map(|id| id.region(0..rank.length(id))));
    let mut copies_back = Vec::new();
    for (id, layout) in inner.buffer_ids().zip(layouts).filter_map(|(id, layout)| Some((id, layout.as_ref()?))) {
        let strided = outer.layouts.region(id, layout);
        homes[id.index()] = strided;
        // A region of a strided region has no layout in general, so such a buffer goes through scratch.
        let mut regions = rank.ops().flat_map(|op| op.action.reads().chain(op.action.writes()));
        if regions.any(|region| region.buffer == id && !region.is_contiguous()) {
            let packed = outer.allocate(rank.id, "packed", inner.buffer(id).element, strided.len());
            homes[id.index()] = packed;
            push_copy(&mut outer, strided, packed);
            let is_written = rank.ops().flat_map(|op| op.action.writes()).any(|region| region.buffer == id);
            copies_back.extend(is_written.then_some((packed, strided)));
        }
    }
    outer.append_at(inner, &homes);
    copies_back.into_iter().for_each(|(from, to)| push_copy(&mut outer, from, to));
    outer.link()?;
    Ok(outer)
}
