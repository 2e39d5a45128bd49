//! What each rank can check without knowing the others.

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;

use super::excerpt::show_values;
use crate::blocks::BlockMap;
use crate::ir::{Action, Ensure, MAX_ELEMENTS, Rank, Region, Role, Schedule};

/// Checks bounds, types, roles, overlap and reads of unwritten data on every rank that the schedule holds.
pub fn check_ranks(schedule: &Schedule) -> Result<()> {
    for rank in &schedule.ranks {
        if let Some(id) = schedule.buffer_ids().find(|&id| rank.length(id) > MAX_ELEMENTS) {
            let name = &schedule.buffer(id).name;
            return Err(
                Diagnostic::new(format!("`{name}` has more than {MAX_ELEMENTS} elements on rank {}", rank.id)).into()
            );
        }
        let mut written = vec![BlockMap::default(); schedule.buffers.len()];
        for op in rank.ops() {
            (check_regions(schedule, rank, &op.action))
                .and_then(|()| check_shapes(schedule, &op.action))
                .and_then(|()| track_writes(schedule, &op.action, &mut written))
                .map_err(|cause| schedule.blame(Diagnostic::new(cause), rank.id, op, ""))?;
        }
        for ensure in &rank.ensures {
            check_ensure(schedule, rank, ensure).map_err(|cause| {
                schedule.point(Diagnostic::new(cause), Some(rank.id), ensure.origin, &schedule.show(ensure).to_string())
            })?;
        }
    }
    Ok(())
}

fn check_bounds(schedule: &Schedule, rank: &Rank, region: Region) -> Result<(), String> {
    let length = rank.length(region.buffer);
    if schedule.layouts.hull(region).end > length {
        let name = &schedule.buffer(region.buffer).name;
        return Err(format!("{} is out of bounds: `{name}` has {length} elements", schedule.show(region)));
    }
    Ok(())
}

/// The source's bounds are those of another rank, and are left to the proof.
fn check_ensure(schedule: &Schedule, rank: &Rank, ensure: &Ensure) -> Result<(), String> {
    let source = schedule.buffer(ensure.source.buffer);
    if !source.role.is_input() {
        return Err(format!(
            "`{}` starts unwritten, so nothing can hold what it held: it is `{}`",
            source.name, source.role
        ));
    }
    check_bounds(schedule, rank, ensure.region).and_then(|()| check_alike(schedule, ensure.region, ensure.source))
}

fn check_regions(schedule: &Schedule, rank: &Rank, action: &Action) -> Result<(), String> {
    for (access, region) in action.accesses() {
        check_bounds(schedule, rank, region)?;
        if !access.writes() || region.is_empty() {
            continue;
        }
        let buffer = schedule.buffer(region.buffer);
        if buffer.role == Role::In {
            return Err(format!("`{}` is an `in` buffer, so it cannot be written", buffer.name));
        } else if let Some(address) = schedule.layouts.repeated_address(region)? {
            let element = schedule.show_element(region.buffer.region(address..address + 1), 0);
            return Err(format!("{} is written, and names {element} twice", schedule.show(region)));
        }
    }
    action.partial_overlap(&schedule.layouts).map_or(Ok(()), |(written, other)| {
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

fn check_alike(schedule: &Schedule, a: Region, b: Region) -> Result<(), String> {
    mismatch(schedule, a, b).map_or(Ok(()), |(first, second)| {
        Err(format!("{} is {first}, but {} is {second}", schedule.show(a), schedule.show(b)))
    })
}

fn check_shapes(schedule: &Schedule, action: &Action) -> Result<(), String> {
    let alike = |a: Region, b: Region| check_alike(schedule, a, b);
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

fn track_writes(schedule: &Schedule, action: &Action, written: &mut [BlockMap]) -> Result<(), String> {
    let starts_unwritten = |region: &Region| !schedule.buffer(region.buffer).role.is_input();
    for region in action.reads().filter(starts_unwritten) {
        for block in &schedule.layouts.blocks(region)? {
            if let Some(gap) = written[region.buffer.index()].gap(&block.inverse())? {
                return Err(format!(
                    "{} is read before anything has written it",
                    show_values(schedule, region.buffer, &gap)
                ));
            }
        }
    }
    for region in action.writes().filter(starts_unwritten) {
        schedule.layouts.for_each_set(region, |set| written[region.buffer.index()].insert(set, ()))?;
    }
    Ok(())
}
