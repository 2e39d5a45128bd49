//! Makes this rank's schedule for a call or a group of calls, without a word to the other ranks.
//!
//! Each call has two buffers in it, for its source and its target, and those of a group follow each other.

use std::ops::Range;

use goalc_base::{Error, Result};
use goalc_schedule::check;
use goalc_schedule::ir::{Action, BufferId, Collective, Op, Origin, Region, Role, Schedule, Slot};
use goalc_schedule::lang::Template;
use goalc_schedule::passes::{self, Pass};

use super::call::Key;
use super::{Choice, Collectives, select};

/// Merging needs every rank's operations, so a group with more messages than this runs side by side instead.
const MAX_MERGED_MESSAGES: usize = 100_000;

/// Where a schedule's source and target lie in the buffers of a call.
struct Placement {
    /// The schedule's own buffers. One may serve as both.
    buffers: Option<(BufferId, BufferId)>,
    regions: [Region; 2],
    /// Whether the source must be copied aside first, because the target overwrites it.
    is_in_place: bool,
    /// Where this rank's block lies, for a schedule that keeps it inside the whole vector.
    block_start: u64,
}

impl Collectives {
    pub(super) fn compose(&self, keys: &[Key]) -> Result<Schedule> {
        let (rank, size) = (self.communicator.rank() as u32, self.communicator.size() as u32);
        let choices = keys.iter().map(|key| self.choose(key)).collect::<Result<Vec<_>>>()?;
        let mut part = Schedule::idle(size, rank..rank + 1);
        for (key, number) in keys.iter().zip(0..) {
            for (name, role, length) in
                [("src", Role::In, key.shape.lengths[0]), ("dst", Role::InOut, key.shape.lengths[1])]
            {
                let id = part.add_buffer(format!("{name}{number}"), role, key.shape.element);
                part.ranks[0].set_length(id, length as u64);
            }
        }
        let is_mergeable =
            |&number: &usize| keys[number].counts[1].is_empty() && keys[number].shape.collective != Collective::Barrier;
        let mut merged: Vec<_> = (0..keys.len()).filter(is_mergeable).collect();
        if merged.len() < 2 || merged.len() * size as usize * (size.ilog2() as usize + 1) > MAX_MERGED_MESSAGES {
            merged.clear();
        }
        if let Some((whole, buffers)) = self.merge(merged.iter().map(|&number| (&keys[number], &choices[number])))? {
            let placements =
                merged.iter().zip(buffers).map(|(&number, buffers)| self.placement(&keys[number], number, buffers));
            embed(&mut part, &self.communicator.own_part(&whole)?, &placements.collect::<Vec<_>>());
        } else {
            merged.clear();
        }
        for (number, (key, choice)) in
            keys.iter().zip(&choices).enumerate().filter(|call| merged.binary_search(&call.0).is_err())
        {
            let (own, placement) = match self.own_schedule(key) {
                Some(_) => {
                    let own = self.communicator.own_part(&self.finish_whole(&self.whole(key, choice)?)?)?;
                    let placement = self.placement(key, number, own.claim.as_ref().and_then(|claim| claim.buffers));
                    (own, placement)
                }
                None => self.instantiate_own(key, number, choice)?,
            };
            embed(&mut part, &own, &[placement]);
        }
        part.link()?;
        Ok(part)
    }

    fn placement(&self, key: &Key, number: usize, buffers: Option<(BufferId, BufferId)>) -> Placement {
        let (rank, size) = (self.communicator.rank(), self.communicator.size());
        let [source, target] = key.extents(rank, size);
        let region = |side: usize, extent: Range<usize>| {
            BufferId::new(2 * number + side).region(extent.start as u64..extent.end as u64)
        };
        let is_in_place = key.shape.is_in_place;
        let block_start =
            if key.shape.collective == Collective::ReduceScatter { 0 } else { (rank * key.count(rank, size)) as u64 };
        Placement {
            buffers,
            regions: [region(is_in_place.into(), source), region(1, target)],
            is_in_place,
            block_start,
        }
    }

    /// A library schedule is reached through `call`, so that it sees when its source is its target and can save a copy.
    fn instantiate_own(&self, key: &Key, number: usize, choice: &Choice) -> Result<(Schedule, Placement)> {
        let (rank, size, collective) = (self.communicator.rank(), self.communicator.size(), key.shape.collective);
        let [source, target] = key.extents(rank, size);
        let shares = key.shape.is_in_place && !matches!(collective, Collective::ReduceScatter | Collective::Alltoall);
        let (lengths, buffers) = match shares {
            true if collective == Collective::Bcast => ([0, target.end], "data: dst".to_owned()),
            true => ([0, key.shape.lengths[1]], format!("src: dst[{source:?}], dst: dst[{target:?}]")),
            // The first rank of an exscan may lack a target, which the schedule still declares.
            false if collective == Collective::Exscan && target.is_empty() => {
                ([source.len(), 0], "src, dst: spare".to_owned())
            }
            false => ([source.len(), target.len()], "src, dst".to_owned()),
        };
        let counts = match key.counts.each_ref().map(Vec::is_empty) {
            [true, _] => format!("n: {}", key.count(rank, size)),
            [false, true] => format!("counts: {:?}", key.counts[0]),
            [false, false] => format!("send_counts: {:?}, recv_counts: {:?}", key.counts[0], key.counts[1]),
        };
        let taken = [(Slot::Op, ", op"), (Slot::Root, ", root")]
            .map(|(slot, argument)| if key.takes(slot) { argument } else { "" })
            .concat();
        let arguments =
            if collective == Collective::Barrier { String::new() } else { format!("{counts}, T{taken}, {buffers}") };
        let ([source_length, target_length], algorithm) = (lengths, &choice.algorithm);
        let spare = if buffers.contains("spare") { source_length } else { 0 };
        let text = format!(
            "param T = f64\nparam op = sum\nparam root = 0\n\
             in src: T[{source_length}]\ninout dst: T[{target_length}]\nscratch spare: T[{spare}]\n\
             rank {rank} {{ call {algorithm}({arguments}) }}"
        );
        let mut own = Template::parse("the call", text)?
            .instantiate(&select::instance(&self.communicator, key).only_rank(rank))?;
        if collective != Collective::Barrier {
            passes::simplify(&mut own)?;
        }
        choice.segment.map_or(Ok(()), |segment| passes::cut(&mut own, segment))?;
        let mut placement = self.placement(key, number, Some((BufferId::new(0), BufferId::new(1))));
        if shares {
            (placement.is_in_place, placement.regions[1]) =
                (false, placement.regions[1].buffer.region(0..target_length as u64));
        }
        Ok((own, placement))
    }

    /// Every rank's operations. A user's schedule is proved to be the collective that it is used for.
    fn whole(&self, key: &Key, choice: &Choice) -> Result<Schedule> {
        let instance = select::instance(&self.communicator, key);
        let Some(template) = self.own_schedule(key) else {
            return Template::from_library(&choice.algorithm)?.instantiate(&instance);
        };
        let whole = template.instantiate(&instance)?;
        let (report, shape) = (check::check(&whole)?, &key.shape);
        let refuse = |cause: &str| {
            Err(Error::rejected(format!("{} cannot serve for {}: {cause}", template.name(), shape.collective)))
        };
        let Some(claim) = whole.claim.as_ref().filter(|claim| claim.collective == shape.collective) else {
            return refuse("it does not say that it `implements` it");
        };
        let (rank, size) = (self.communicator.rank(), self.communicator.size());
        let fits = |(source, target): (BufferId, BufferId)| {
            let ([from, to], length) =
                (key.extents(rank, size).map(|extent| extent.len() as u64), |id| whole.ranks[rank].length(id));
            let has_lengths = if source == target {
                length(source) == from.max(to)
            } else {
                [(source, from), (target, to)].iter().all(|&(id, used)| used == 0 || length(id) == used)
            };
            has_lengths && whole.buffer(source).element == shape.element
        };
        let is_named = |id| claim.buffers.is_some_and(|buffers| id == buffers.0 || id == buffers.1);
        if key.takes(Slot::Op) && claim.op.as_ref() != Some(&shape.op)
            || key.takes(Slot::Root) && claim.root as usize != shape.root
        {
            refuse("its reduction or root is not the call's; give it the parameters `op` and `root`")
        } else if !claim.buffers.is_none_or(fits) {
            refuse("its buffers are not of the call's length and type; give it the parameters `n` and `T`")
        } else if whole.buffer_ids().any(|id| whole.buffer(id).role.is_input() && !is_named(id)) {
            refuse("it has an input that the collective does not have")
        } else if !shape.commutes && report.rank_order == Some(false) {
            refuse("the reduction does not commute, and operands do not combine in rank order")
        } else if report.same_bits == Some(false) {
            refuse("its ranks can get different bits")
        } else {
            Ok(whole)
        }
    }

    /// Optimises a whole schedule. Every rank comes to the same result.
    fn finish_whole(&self, whole: &Schedule) -> Result<Schedule> {
        let (mut whole, flow, _) = passes::optimize_with_flow(whole, self.communicator.machine(), Pass::ALL)?;
        if let Some(reliance) = flow.buffering {
            return Err(reliance.into());
        }
        flow.matching.pin_classic(&mut whole);
        Ok(whole)
    }

    /// One optimised schedule for several calls, and each call's source and target in it.
    #[expect(clippy::type_complexity, reason = "a name would say no more")]
    fn merge<'a>(
        &self,
        calls: impl Iterator<Item = (&'a Key, &'a Choice)>,
    ) -> Result<Option<(Schedule, Vec<Option<(BufferId, BufferId)>>)>> {
        let size = self.communicator.size() as u32;
        let (mut joined, mut interfaces) = (Schedule::idle(size, 0..size), Vec::new());
        for (key, choice) in calls {
            let (whole, first) = (self.whole(key, choice)?, joined.buffers.len());
            let add = |(buffer, number): (&goalc_schedule::ir::Buffer, usize)| {
                joined.add_buffer(format!("{}{number}", buffer.name), buffer.role, buffer.element)
            };
            let buffers: Vec<_> = whole.buffers.iter().zip(first..).map(add).collect();
            joined.append(&whole, &buffers);
            interfaces.push(
                whole
                    .claim
                    .and_then(|claim| claim.buffers)
                    .map(|(source, target)| (buffers[source.index()], buffers[target.index()])),
            );
            if joined.num_operations() > 4 * MAX_MERGED_MESSAGES as u64 {
                return Ok(None);
            }
        }
        if interfaces.is_empty() { Ok(None) } else { Ok(Some((self.finish_whole(&joined)?, interfaces))) }
    }
}

/// Adds one rank's operations to its part, with their sources and targets in the calls' buffers and the rest in scratch.
fn embed(part: &mut Schedule, own: &Schedule, placements: &[Placement]) {
    let (rank, length) = (own.ranks[0].id, |id| own.ranks[0].length(id));
    let mut homes: Vec<Option<Region>> = vec![None; own.buffers.len()];
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for &Placement { buffers, regions: [from, to], is_in_place, block_start } in placements {
        let Some((source, target)) = buffers else { continue };
        let mut aside = |id: BufferId| part.allocate(rank, "aside", own.buffer(id).element, length(id));
        if source != target {
            // A buffer that the caller need not have, or that may not be written, is stood in for by scratch.
            let is_direct = !is_in_place && !own.buffer(source).role.is_output() && from.len() >= length(source);
            let source_home = if is_direct { from } else { aside(source) };
            before.extend((!is_direct).then(|| (from, source_home.slice(0..from.len().min(length(source))))));
            homes[source.index()] = Some(source_home);
            homes[target.index()] = Some(if to.len() >= length(target) { to } else { aside(target) });
        } else if from == to {
            homes[source.index()] = Some(to);
        } else {
            // The schedule works in place, in one buffer laid out as `Claim` has it.
            let home = aside(source);
            let start = |region: Region| if region.len() < home.len() && !region.is_empty() { block_start } else { 0 };
            let (source_start, target_start) = (start(from), start(to));
            before.push((from, home.slice(source_start..source_start + from.len())));
            after.push((home.slice(target_start..target_start + to.len()), to));
            homes[source.index()] = Some(home);
        }
    }
    let homes: Vec<_> = (own.buffer_ids().zip(homes))
        .map(|(id, home)| home.unwrap_or_else(|| part.allocate(rank, "scratch", own.buffer(id).element, length(id))))
        .collect();
    let copy = |part: &mut Schedule, copies: Vec<(Region, Region)>| {
        for (from, to) in copies.into_iter().filter(|copy| !copy.1.is_empty()) {
            part.ranks[0]
                .push(Op { action: Action::Copy { from, to }, origin: Origin { offset: 0, scope: Origin::NO_SCOPE } });
        }
    };
    copy(part, before);
    part.append_at(own, &homes);
    copy(part, after);
}
