//! Makes this rank's schedule for a call or a group of calls, without any communication.
//!
//! A single call of a library algorithm expands only this rank's part. A group is expanded whole and optimised, so that
//! its messages are merged, and so is a user's own schedule or a synthesised one, so that it can be proved. Every rank then does the same work
//! and comes to the same result.
//!
//! The schedule has two buffers for each call, its source and then its target, in the order of the calls.

use std::collections::BTreeMap;
use std::ops::Range;

use goalc_base::Result;
use goalc_schedule::ir::{BufferId, Collective, Region, Role, Schedule, Slot};
use goalc_schedule::lang::{Argument, Template};
use goalc_schedule::passes::{self, Pass};
use goalc_schedule::synthesis::Design;

use super::choice::Choice;
use super::embed::{Placement, embed};
use super::key::{Extents, Key};
use super::synthesized::{self, Designs};
use super::tuning::Tuning;
use super::{select, strided, user_schedule};
use crate::communicator::Communicator;

/// Merging takes every rank time for the messages of all, so a group with more than about this many runs side by side.
const MAX_MERGED_MESSAGES: usize = 100_000;
/// The same limit on what has really been expanded, at a send, a receive, a copy and a reduction for each message.
const MAX_MERGED_OPERATIONS: u64 = 4 * MAX_MERGED_MESSAGES as u64;

/// All that decides which schedule a call gets.
pub struct Composer {
    pub communicator: Communicator,
    pub tuning: Tuning,
    pub user_schedules: BTreeMap<Collective, Template>,
    pub designs: Designs,
}

/// One call of a group.
struct Member<'a> {
    key: &'a Key,
    choice: Choice,
    /// What the choice stands for, if it was made for a topology.
    design: Option<Design>,
    source: BufferId,
    target: BufferId,
}

impl Composer {
    pub fn choose(&self, key: &Key) -> Result<Choice> {
        self.choose_with_design(key).map(|(choice, _)| choice)
    }

    /// A user's schedule comes first, then a measurement, then a design for the topology, and then the library's costs.
    fn choose_with_design(&self, key: &Key) -> Result<(Choice, Option<Design>)> {
        key.validate(&self.communicator)?;
        if let Some(template) = self.user_schedule(key) {
            return Ok((Choice::new(template.name(), None), None));
        }
        if !select::has_measurement(&self.communicator, &self.tuning, key)
            && let Some(design) = self.designs.find(&self.communicator, key)?
        {
            return Ok((Choice::new(&design.to_string(), None), Some(design)));
        }
        Ok((select::choose(&self.communicator, &self.tuning, key)?, None))
    }

    fn user_schedule(&self, key: &Key) -> Option<&Template> {
        self.user_schedules.get(&key.shape.collective).filter(|_| key.has_equal_counts())
    }

    pub fn compose(&self, keys: &[Key]) -> Result<Schedule> {
        let mut part = self.empty_part();
        let mut members = Vec::new();
        for (number, key) in keys.iter().enumerate() {
            let (choice, design) = self.choose_with_design(key)?;
            let source = add_buffer(&mut part, format!("src{number}"), Role::In, key, key.shape.source_len);
            let target = add_buffer(&mut part, format!("dst{number}"), Role::InOut, key, key.shape.target_len);
            members.push(Member { key, choice, design, source: source.buffer, target: target.buffer });
        }

        // No rank knows the whole of an alltoallv, and a barrier's messages have no data to merge.
        let is_mergeable = |key: &Key| !key.is_alltoallv() && key.shape.collective != Collective::Barrier;
        let mergeable: Vec<_> = members.iter().filter(|member| is_mergeable(member.key)).collect();
        let has_merged = self.add_merged(&mut part, &mergeable)?;
        for member in members.iter().filter(|member| !(has_merged && is_mergeable(member.key))) {
            match self.user_schedule(member.key) {
                Some(_) => self.add_user_schedule(&mut part, member)?,
                None if member.design.is_some() => self.add_synthesized(&mut part, member)?,
                None => self.add_library_schedule(&mut part, member)?,
            }
        }
        if keys.iter().any(|key| key.layouts.is_some()) {
            let layouts = keys.iter().flat_map(|key| key.layouts.as_deref().cloned().unwrap_or_default());
            return strided::lay_out(&part, &Vec::from_iter(layouts));
        }
        part.link()?;
        Ok(part)
    }

    fn empty_part(&self) -> Schedule {
        let rank = self.communicator.rank() as u32;
        Schedule::idle(self.communicator.size() as u32, rank..rank + 1)
    }

    /// Adds several calls as one optimised schedule, and says whether it did. It does not if they are too large.
    fn add_merged(&self, part: &mut Schedule, members: &[&Member]) -> Result<bool> {
        let size = self.communicator.size();
        let messages_per_call = size * (size.ilog2() as usize + 1);
        if members.len() < 2 || members.len() * messages_per_call > MAX_MERGED_MESSAGES {
            return Ok(false);
        }
        let mut joined = Schedule::idle(size as u32, 0..size as u32);
        let mut placements = Vec::new();
        for member in members {
            let whole = self.instantiate_whole(member)?;
            let mut buffers = Vec::new();
            for buffer in &whole.buffers {
                let name = format!("{}{}", buffer.name, joined.buffers.len());
                buffers.push(joined.add_buffer(name, buffer.role, buffer.element));
            }
            joined.append(&whole, &buffers);
            if joined.num_operations() > MAX_MERGED_OPERATIONS {
                return Ok(false);
            }
            let claimed =
                claimed_buffers(&whole).map(|(source, target)| (buffers[source.index()], buffers[target.index()]));
            placements.push(self.placement(member, claimed));
        }
        embed(part, &self.optimize_and_take_own(&joined, Pass::KEEPING_STRUCTURE)?, &placements);
        Ok(true)
    }

    fn add_user_schedule(&self, part: &mut Schedule, member: &Member) -> Result<()> {
        let own = self.optimize_and_take_own(&self.instantiate_whole(member)?, Pass::ALL)?;
        embed(part, &own, &[self.placement(member, claimed_buffers(&own))]);
        Ok(())
    }

    fn add_synthesized(&self, part: &mut Schedule, member: &Member) -> Result<()> {
        let own = synthesized::own_part(&self.communicator, &self.instantiate_whole(member)?)?;
        embed(part, &own, &[self.placement(member, claimed_buffers(&own))]);
        Ok(())
    }

    /// The algorithm is expanded as a callee, so that it sees when its source is its target, and can save a copy.
    fn add_library_schedule(&self, part: &mut Schedule, member: &Member) -> Result<()> {
        let Member { key, choice, .. } = member;
        let collective = key.shape.collective;
        let extents = key.extents(&self.communicator);
        // The library's schedules for these two cannot work in place, so `embed` copies the source aside for them.
        let shares_buffer =
            key.shape.is_in_place && !matches!(collective, Collective::ReduceScatter | Collective::Alltoall);

        let mut own = self.empty_part();
        let (source_len, target_len) =
            if shares_buffer { (0, key.shape.target_len) } else { (extents.source.len(), extents.target.len()) };
        let source = add_buffer(&mut own, "src".to_owned(), Role::In, key, source_len);
        let target = add_buffer(&mut own, "dst".to_owned(), Role::InOut, key, target_len);
        let regions = if shares_buffer {
            [region(target.buffer, extents.source), region(target.buffer, extents.target)]
        } else if collective == Collective::Exscan && target.is_empty() {
            // The first rank of an exscan may lack a target, which the schedule still declares.
            [source, add_buffer(&mut own, "spare".to_owned(), Role::Scratch, key, source_len)]
        } else {
            [source, target]
        };

        let algorithm = Template::from_library(&choice.algorithm)?;
        let mut own = algorithm.call_from(own, self.communicator.hosts(), self.arguments(key, regions))?;
        if collective != Collective::Barrier {
            passes::simplify(&mut own)?;
        }
        if let Some(segment) = choice.segment {
            passes::cut(&mut own, segment)?;
        }

        let mut placement = self.placement(member, Some((source.buffer, target.buffer)));
        if shares_buffer {
            placement.overwrites_source = false;
            placement.target = region(member.target, 0..target_len);
        }
        embed(part, &own, &[placement]);
        Ok(())
    }

    /// What the library's schedules for this collective take, by their names there.
    fn arguments<'k>(&self, key: &'k Key, [source, target]: [Region; 2]) -> Vec<(&'static str, Argument<'k>)> {
        let (_, slots, _) = key.shape.collective.signature();
        if slots.is_empty() {
            return Vec::new();
        }
        let mut arguments = vec![("T", Argument::Type(key.shape.element))];
        if key.has_equal_counts() {
            arguments.push(("n", Argument::Integer(key.count(&self.communicator))));
        } else if key.is_alltoallv() {
            arguments.push(("send_counts", Argument::List(&key.counts)));
            arguments.push(("recv_counts", Argument::List(&key.receive_counts)));
        } else {
            arguments.push(("counts", Argument::List(&key.counts)));
        }
        arguments.extend(slots.iter().map(|slot| match slot {
            Slot::Source => ("src", Argument::Region(source)),
            Slot::Target => ("dst", Argument::Region(target)),
            Slot::Data => ("data", Argument::Region(target)),
            Slot::Op => ("op", Argument::Op(key.shape.op.clone())),
            Slot::Root => ("root", Argument::Integer(key.shape.root)),
        }));
        arguments
    }

    /// Every rank's operations for one call, cut as they run.
    pub fn whole(&self, key: &Key) -> Result<Schedule> {
        let (choice, design) = self.choose_with_design(key)?;
        let mut whole = self.instantiate(key, &choice, design.as_ref())?;
        choice.segment.into_iter().try_for_each(|segment| passes::cut(&mut whole, segment))?;
        Ok(whole)
    }

    fn instantiate_whole(&self, Member { key, choice, design, .. }: &Member) -> Result<Schedule> {
        self.instantiate(key, choice, design.as_ref())
    }

    /// Every rank's operations.
    fn instantiate(&self, key: &Key, choice: &Choice, design: Option<&Design>) -> Result<Schedule> {
        if let Some(design) = design {
            return synthesized::instantiate(&self.communicator, design, key);
        }
        match self.user_schedule(key) {
            Some(template) => user_schedule::instantiate(&self.communicator, template, key),
            None => Template::from_library(&choice.algorithm)?.instantiate(&key.instance(&self.communicator)),
        }
    }

    fn optimize_and_take_own(&self, whole: &Schedule, passes: &[Pass]) -> Result<Schedule> {
        let (mut whole, flow, _) = passes::optimize_with_flow(whole, self.communicator.machine(), passes)?;
        if let Some(reliance_on_buffering) = flow.buffering {
            return Err(reliance_on_buffering.into());
        }
        flow.matching.pin_classic(&mut whole);
        self.communicator.own_part(&whole)
    }

    /// Places a schedule's source and target, which are `buffers`, on those of a call.
    fn placement(&self, member: &Member, buffers: Option<(BufferId, BufferId)>) -> Placement {
        let key = member.key;
        let Extents { source, target } = key.extents(&self.communicator);
        let block_start = match key.shape.collective {
            Collective::ReduceScatter => 0,
            _ => self.communicator.rank() * key.count(&self.communicator),
        };
        Placement {
            buffers,
            source: region(if key.shape.is_in_place { member.target } else { member.source }, source),
            target: region(member.target, target),
            overwrites_source: key.shape.is_in_place,
            block_start: block_start as u64,
        }
    }
}

/// Adds a buffer of the call's element type to a schedule that holds one rank, and returns the whole of it.
fn add_buffer(part: &mut Schedule, name: String, role: Role, key: &Key, length: usize) -> Region {
    let id = part.add_buffer(name, role, key.shape.element);
    part.ranks[0].set_length(id, length as u64);
    region(id, 0..length)
}

fn region(buffer: BufferId, elements: Range<usize>) -> Region {
    buffer.region(elements.start as u64..elements.end as u64)
}

fn claimed_buffers(schedule: &Schedule) -> Option<(BufferId, BufferId)> {
    schedule.claim.as_ref()?.buffers
}
