//! What each rank can check without knowing the others.

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;
use rangemap::RangeSet;

use crate::ir::{Action, MAX_ELEMENTS, Rank, Region, Role, Schedule};

/// Checks bounds, types, roles, overlap and reads of unwritten data on every rank that the schedule holds.
pub fn check_ranks(schedule: &Schedule) -> Result<()> {
    for rank in &schedule.ranks {
        if let Some(id) = schedule.buffer_ids().find(|&id| rank.length(id) > MAX_ELEMENTS) {
            let name = &schedule.buffer(id).name;
            return Err(
                Diagnostic::new(format!("`{name}` has more than {MAX_ELEMENTS} elements on rank {}", rank.id)).into()
            );
        }
        let mut written = vec![RangeSet::new(); schedule.buffers.len()];
        for op in rank.ops() {
            (check_regions(schedule, rank, &op.action))
                .and_then(|()| check_shapes(schedule, &op.action))
                .and_then(|()| track_writes(schedule, &op.action, &mut written))
                .map_err(|cause| schedule.blame(Diagnostic::new(cause), rank.id, op, ""))?;
        }
    }
    Ok(())
}

fn check_regions(schedule: &Schedule, rank: &Rank, action: &Action) -> Result<(), String> {
    for (access, region) in action.accesses() {
        let (buffer, length) = (schedule.buffer(region.buffer), rank.length(region.buffer));
        if region.end > length {
            return Err(format!("{} is out of bounds: `{}` has {length} elements", schedule.show(region), buffer.name));
        }
        if access.writes() && buffer.role == Role::In && !region.is_empty() {
            return Err(format!("`{}` is an `in` buffer, so it cannot be written", buffer.name));
        }
    }
    action.partial_overlap().map_or(Ok(()), |(written, other)| {
        Err(format!(
            "{} is written, and overlaps {} of the same operation",
            schedule.show(written),
            schedule.show(other)
        ))
    })
}

/// Says how two regions differ, if data cannot pass from one to the other.
pub(super) fn mismatch(schedule: &Schedule, a: Region, b: Region) -> Option<(String, String)> {
    let shape = |region: Region| (region.len(), schedule.buffer(region.buffer).element);
    let describe = |(length, element)| format!("{length} element{} of {element}", if length == 1 { "" } else { "s" });
    (shape(a) != shape(b)).then(|| (describe(shape(a)), describe(shape(b))))
}

fn check_shapes(schedule: &Schedule, action: &Action) -> Result<(), String> {
    let alike = |a: Region, b: Region| {
        mismatch(schedule, a, b).map_or(Ok(()), |(first, second)| {
            Err(format!("{} is {first}, but {} is {second}", schedule.show(a), schedule.show(b)))
        })
    };
    match action {
        Action::Copy { from, to } => alike(*from, *to),
        Action::Reduce(reduce) => {
            let element = schedule.buffer(reduce.into.buffer).element;
            if !reduce.op.accepts(element) {
                return Err(format!("`{}` is not defined for {element}", reduce.op));
            }
            alike(reduce.left, reduce.into).and_then(|()| alike(reduce.right, reduce.into))
        }
        _ => Ok(()),
    }
}

fn track_writes(schedule: &Schedule, action: &Action, written: &mut [RangeSet<u64>]) -> Result<(), String> {
    let starts_unwritten = |region: &Region| !schedule.buffer(region.buffer).role.is_input();
    for region in action.reads().filter(starts_unwritten) {
        if let Some(gap) = written[region.buffer.index()].gaps(&region.range()).next() {
            return Err(format!("{} is read before anything has written it", schedule.show(region.buffer.region(gap))));
        }
    }
    action.writes().filter(starts_unwritten).for_each(|region| written[region.buffer.index()].insert(region.range()));
    Ok(())
}
