//! How the ranks come by a checked and optimised plan. Each expands only its own part, and rank 0 reasons about the whole.

#[cfg(feature = "cuda")]
mod gpu;
#[cfg(feature = "cuda")]
mod gpu_staging;
pub mod lower;

use std::collections::BTreeMap;
use std::hash::Hash;

use goalc_base::diagnostic::Diagnostic;
use goalc_base::digest;
use goalc_base::{Error, Result};
use goalc_schedule::check;
use goalc_schedule::ir::{BufferId, Collective, Expected, Schedule};
use goalc_schedule::lang::{Instance, Template};
use goalc_schedule::passes::{self, Pass};

use crate::communicator::Communicator;
use crate::communicator::agreement::different;
use crate::plan::{Knowledge, Plan};
use lower::{Hints, urgencies};

/// A schedule with more operations than this is checked rank by rank.
const MAX_WHOLE: u64 = 500_000;

/// Longer buffers can be proved, but no rank has the memory to run on them.
const MAX_BUFFER_BYTES: u64 = 1 << 44;

impl Communicator {
    /// Instantiates, checks and optimises a template for these ranks, all of which must call this.
    ///
    /// A wrong schedule is refused on every rank, before anything is sent.
    pub fn load(&self, template: &Template, instance: &Instance, passes: &[Pass]) -> Result<Plan> {
        let own = instance.clone().hosts(self.hosts().clone()).only_rank(self.rank());
        self.agree_on(template.instantiate(&own), passes, MAX_WHOLE)
    }

    /// Does the same for a built schedule. Each rank may pass the whole, or just its own part.
    pub fn compile(&self, schedule: &Schedule, passes: &[Pass]) -> Result<Plan> {
        self.agree_on(self.own_part(schedule), passes, MAX_WHOLE)
    }

    /// Makes a plan without a word to other ranks, of a schedule that is known to be right.
    #[doc(hidden)]
    pub fn trust(&self, part: Schedule) -> Result<Plan> {
        let part = if part.ranks.len() == 1 { Ok(part) } else { self.own_part(&part) };
        let plan = part.and_then(|part| {
            check::check_ranks(&part).and_then(|()| Plan::new(self, part, &Hints::default(), Knowledge::default()))
        });
        plan.map_err(|error| self.abort(error))
    }

    pub(crate) fn own_part(&self, schedule: &Schedule) -> Result<Schedule> {
        let (rank, size) = (self.rank(), self.size());
        if schedule.num_ranks() != size {
            return Err(Error::rejected(format!(
                "this schedule is for {} ranks, but there are {size}",
                schedule.num_ranks()
            )));
        }
        schedule
            .part(rank as u32)
            .ok_or_else(|| Error::usage(format!("rank {rank} was given another rank's part of the schedule")))
    }

    pub(super) fn agree_on(&self, part: Result<Schedule>, passes: &[Pass], max_whole: u64) -> Result<Plan> {
        let part = part.and_then(|part| check::check_ranks(&part).and_then(|()| check_size(&part)).map(|()| part));
        let outline = part.as_ref().map_err(Error::clone).map(|part| (part.outline(), part.num_operations()));
        let (operations, expected) =
            self.consult(outline, |outlines| compare_outlines(part.as_ref().map_err(Error::clone)?, outlines))?;
        let (part, mut knowledge) = (part?, Knowledge { expected, ..Knowledge::default() });
        let (part, hints) = match operations <= max_whole {
            true => self.treat_whole(part, passes, &mut knowledge)?,
            false => {
                let skipped = "only matching and each rank's own operations were checked, and only large network messages were cut";
                knowledge.checked.warnings.push(format!("with {operations} operations, above {max_whole}, {skipped}"));
                knowledge.checked.rank_order = part.claim.as_ref().map(|_| false);
                (self.treat_apart(part, passes)?, Hints { buffers_signals: true, ..Hints::default() })
            }
        };
        knowledge.buffers_signals = hints.buffers_signals;
        Plan::new(self, part, &hints, knowledge).map_err(|error| self.abort(error))
    }

    fn treat_whole(&self, part: Schedule, passes: &[Pass], knowledge: &mut Knowledge) -> Result<(Schedule, Hints)> {
        let (mut treated, hints, checked): (Schedule, _, _) = self.consult(Ok(part.clone()), |parts| {
            let mut whole = part.join(&parts)?;
            drop(parts);
            let (flow, checked) = if passes.is_empty() {
                check::analyse(&whole)?
            } else {
                let (optimized, flow, report) = passes::optimize_with_flow(&whole, self.machine(), passes)?;
                whole = optimized;
                (flow, knowledge.optimized.insert(report).checked.clone())
            };
            flow.matching.pin_classic(&mut whole);
            let urgency = urgencies(&whole, &flow);
            let whole = knowledge.whole.insert(whole);
            let hints = |rank| Hints {
                urgency: urgency.of_rank(rank).to_vec(),
                buffers_signals: flow.buffering.is_some(),
                ..Hints::default()
            };
            Ok((0..whole.size).filter_map(|rank| Some((whole.part(rank)?, hints(rank), checked.clone()))).collect())
        })?;
        treated.origins.sources = part.origins.sources;
        knowledge.checked = checked;
        Ok((treated, hints))
    }

    fn treat_apart(&self, mut part: Schedule, passes: &[Pass]) -> Result<Schedule> {
        let letters =
            lane_digests(&part, true).into_iter().map(|(peer, digest)| (peer as usize, digest.to_le_bytes().to_vec()));
        let sent: BTreeMap<_, _> =
            self.discover(letters.collect())?.into_iter().map(|(peer, bytes)| (peer as u32, bytes)).collect();
        let awaited = lane_digests(&part, false);
        let differs = |peer: &&u32| {
            sent.get(peer).map(Vec::as_slice)
                != awaited.get(peer).map(|digest| digest.to_le_bytes()).as_ref().map(|bytes| &bytes[..])
        };
        let verdict = sent.keys().chain(awaited.keys()).find(differs).map_or(Ok(()), |&peer| {
            let sender = if peer as usize >= self.size() { "a wildcard".to_owned() } else { format!("rank {peer}") };
            Err(Error::rejected(format!(
                "the receives of rank {} from {sender} do not match the sends in number, tag, type or size",
                self.rank()
            )))
        });
        let cuts = passes.contains(&Pass::Pipeline)
            && self.hosts().num_hosts() > 1
            && part.implements() != Some(Collective::Barrier);
        let segment = self.consult(verdict, |all| {
            Ok(vec![cuts.then_some(self.machine().network.eager_limit.max(1 << 10)); all.len()])
        })?;
        segment.map_or(Ok(()), |segment| passes::cut(&mut part, segment)).map_err(|error| self.abort(error))?;
        Ok(part)
    }
}

fn check_size(part: &Schedule) -> Result<()> {
    let bytes = |id: BufferId| part.bytes(id.region(0..part.ranks[0].length(id)));
    part.buffer_ids().find(|&id| bytes(id) > MAX_BUFFER_BYTES).map_or(Ok(()), |id| {
        Err(Error::rejected(format!(
            "cannot allocate {} bytes for `{}`: a buffer that runs has at most 16 TiB",
            bytes(id),
            part.buffer(id).name
        )))
    })
}

/// Gives each rank the total of operations, and what the claim expects of it.
fn compare_outlines(own: &Schedule, outlines: Vec<(Schedule, u64)>) -> Result<Vec<(u64, Option<Vec<Expected>>)>> {
    let (outlines, counts): (Vec<_>, Vec<u64>) = outlines.into_iter().unzip();
    if let Some(rank) = outlines.iter().position(|outline| outline.recipe != own.recipe) {
        return Err(different(rank, "schedules or parameters"));
    }
    let (whole, total) = (own.join(&outlines)?, counts.iter().sum());
    let Some(claim) = &whole.claim else { return Ok(vec![(total, None); counts.len()]) };
    let expected = claim
        .expected(&whole)
        .map_err(|cause| whole.point(Diagnostic::new(cause), None, claim.origin, "claimed here"))?;
    Ok(expected.into_iter().map(|expected| (total, Some(expected))).collect())
}

/// For each peer, a digest of the messages to it or from it, on which both ends of a right schedule agree.
fn lane_digests(part: &Schedule, of_sends: bool) -> BTreeMap<u32, u64> {
    let mut lanes: BTreeMap<u32, Vec<_>> = BTreeMap::new();
    for message in
        part.ops().filter(|(_, op)| op.action.is_send() == of_sends).filter_map(|(_, op)| op.action.message())
    {
        let element = message.region().map(|region| part.buffer(region.buffer).element);
        lanes.entry(message.peer).or_default().push((
            element.is_none(),
            message.tag,
            element,
            part.message_bytes(message),
        ));
    }
    fn in_matching_order<T: Hash, U: Hash>(mut lane: Vec<(bool, u32, T, U)>) -> u64 {
        lane.sort_by_key(|message| (message.0, message.1));
        digest(&lane)
    }
    lanes.into_iter().map(|(peer, lane)| (peer, in_matching_order(lane))).collect()
}
