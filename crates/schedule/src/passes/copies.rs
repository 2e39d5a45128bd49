//! Copy propagation, forwards and backwards: data is read where it came from, or written where it is going, and the
//! copy is removed. Neither rewrite makes any operation wait longer.

use goalc_base::Result;
use hashbrown::HashMap;
use rangemap::{RangeMap, RangeSet};

use super::current::{Current, Proposal};
use super::dead::Liveness;
use crate::blocks::Fallible;
use crate::ir::{Access, Action, BufferId, Layouts, Order, Rank, Region, Role, Schedule, node};

pub(super) fn propose(current: &Current) -> Result<Option<Proposal>> {
    let mut schedule = current.schedule.clone();
    let removed = remove(&mut schedule)?;
    Ok((removed > 0).then(|| Proposal { schedule, summary: format!("{removed} needless copies removed") }))
}

/// Removes what copies it can, and returns their number.
pub(super) fn remove(schedule: &mut Schedule) -> Result<u64> {
    let before = schedule.num_operations();
    for position in 0..schedule.ranks.len() {
        if !schedule.ranks[position].ops().any(|op| matches!(op.action, Action::Copy { .. })) {
            continue;
        }
        let at_end = Liveness::at_end(schedule, &schedule.ranks[position])?;
        let Schedule { ranks, buffers, layouts, .. } = schedule;
        let rank = &mut ranks[position];
        write_to_targets(rank, layouts, |region| buffers[region.buffer.index()].role == Role::Scratch);
        read_from_sources(rank, layouts);
        drop_unread(rank, layouts, at_end)?;
        rank.link(buffers, layouts)?;
    }
    Ok(before - schedule.num_operations())
}

/// Turns `X into S; copy S to T` into `X into T`, where nothing else reads S and T is free as soon as X may start.
fn write_to_targets(rank: &mut Rank, layouts: &Layouts, is_scratch: impl Fn(Region) -> bool) {
    let mut is_changed = vec![false; rank.len() as usize];
    for copy in 0..rank.len() {
        let Action::Copy { from, to } = rank.op(copy).action else { continue };
        let Some(writer) = rank.predecessors(copy).map(|edge| edge.0).max() else { continue };
        if from == to || !is_scratch(from) || rank.has_stated_order(copy) || is_changed[writer as usize] {
            continue;
        }
        let mut moved = rank.op(writer).action.clone();
        let is_sole_result = moved.accesses().iter().filter(|access| access.0.writes()).eq([&(Access::Write, from)]);
        moved.map_regions(|access, region| if access.writes() { to } else { region });
        let is_other_reader = |index: u32| {
            index != copy
                && (is_changed[index as usize] || rank.op(index).action.reads().any(|read| layouts.overlap(read, from)))
        };
        let precedes_writer =
            |index: u32| index == writer || rank.predecessors(writer).any(|edge| edge == (index, Order::Data));
        // A kernel may be written for the strides that it was given.
        let keeps_strides = !moved.is_effect() || from.is_contiguous() && to.is_contiguous();
        if is_sole_result
            && keeps_strides
            && moved.partial_overlap(layouts).is_none()
            && !rank.successors(writer).any(|edge| is_other_reader(edge.0))
            && rank.predecessors(copy).all(|edge| precedes_writer(edge.0) && !is_changed[edge.0 as usize])
        {
            rank.graph[node(writer)].action = moved;
            rank.graph[node(copy)].action = Action::Copy { from: to, to };
            (is_changed[writer as usize], is_changed[copy as usize]) = (true, true);
        }
    }
}

/// Turns `copy S to T; X from T` into `X from S`, where nothing overwrites S afterwards.
///
/// S and T must be contiguous. A copy that packs a strided region does work that every reader would have to repeat.
fn read_from_sources(rank: &mut Rank, layouts: &mut Layouts) {
    let mut written_later: HashMap<BufferId, RangeSet<u64>> = HashMap::new();
    let mut has_lasting_source = vec![false; rank.len() as usize];
    for index in (0..rank.len()).rev() {
        let action = &rank.op(index).action;
        if let Action::Copy { from, to } = action {
            let is_overwritten = written_later.get(&from.buffer).is_some_and(|written| written.overlaps(&from.range()));
            has_lasting_source[index as usize] = from.is_contiguous()
                && to.is_contiguous()
                && !is_overwritten
                && !to.is_empty()
                && !rank.has_stated_order(index);
        }
        action
            .writes()
            .for_each(|region| written_later.entry(region.buffer).or_default().insert(layouts.hull(region).range()));
    }
    // For copied elements: the buffer that they came from, and how much further on they lie there.
    let mut sources: HashMap<BufferId, RangeMap<u64, (BufferId, i64)>> = HashMap::new();
    for (op, has_lasting_source) in rank.graph.node_weights_mut().zip(has_lasting_source) {
        if matches!(op.action, Action::Copy { from, to } if from == to) {
            continue;
        }
        op.action.map_regions(|access, region| {
            let hull = layouts.hull(region);
            match sources.get(&region.buffer).and_then(|map| map.get_key_value(&hull.start)) {
                Some((range, &(buffer, shift))) if access == Access::Read && hull.end <= range.end => {
                    let source =
                        buffer.region(hull.start.wrapping_add_signed(shift)..hull.end.wrapping_add_signed(shift));
                    layouts.moved(region, hull.start, source)
                }
                _ => region,
            }
        });
        op.action
            .writes()
            .for_each(|region| sources.entry(region.buffer).or_default().remove(layouts.hull(region).range()));
        if let (Action::Copy { from, to }, true) = (&op.action, has_lasting_source) {
            sources
                .entry(to.buffer)
                .or_default()
                .insert(to.range(), (from.buffer, from.start as i64 - to.start as i64));
        }
    }
}

/// Removes the copies whose results are no longer read.
fn drop_unread(rank: &mut Rank, layouts: &Layouts, mut live: Liveness) -> Fallible<()> {
    let mut is_kept = vec![true; rank.len() as usize];
    for index in (0..rank.len()).rev() {
        let action = &rank.op(index).action;
        if !matches!(action, Action::Copy { .. }) || live.needs(action, layouts)? || rank.has_stated_order(index) {
            live.step_back(action, layouts)?;
        } else {
            is_kept[index as usize] = false;
        }
    }
    rank.retain(|index| is_kept[index as usize]);
    Ok(())
}
