//! Loading: how the ranks turn a schedule into checked and optimised plans.
//!
//! Each rank expands and checks only its own part. Rank 0 then gathers the parts, proves and optimises the whole, and
//! sends each rank its new part, which `lower` turns into what the scheduler runs. A schedule that is too large for that
//! takes the way of `per_rank`, which proves less. The plan's report says what was proved.

#[cfg(feature = "cuda")]
mod gpu;
#[cfg(feature = "cuda")]
mod gpu_mapping;
#[cfg(feature = "cuda")]
mod gpu_packing;
#[cfg(feature = "cuda")]
mod gpu_staging;
pub mod lower;
mod per_rank;

use std::rc::Rc;

use goalc_base::diagnostic::Diagnostic;
use goalc_base::{Error, Result};
use goalc_schedule::check;
use goalc_schedule::ir::{BufferId, Expected, Schedule, Verbatim};
use goalc_schedule::lang::{Instance, Template};
use goalc_schedule::passes::{self, Pass};

use crate::communicator::Communicator;
use crate::communicator::agreement::different;
use crate::plan::{Analysis, Plan};
use lower::priority::urgencies;
use lower::{Hints, lower};

/// How much of a schedule rank 0 gathers, in operations over all ranks.
#[derive(Clone, Copy)]
pub(crate) struct GatherLimits {
    /// Of the schedule itself, to prove its claim and optimise it.
    pub whole: u64,
    /// Of the order of its messages, to prove it free of deadlock.
    pub message_order: u64,
}

/// Each takes rank 0 some seconds, while the others wait. The second is as much as `goalc check` takes by default.
const GATHER_LIMITS: GatherLimits = GatherLimits { whole: 500_000, message_order: 6_000_000 };

/// What a part, or a whole schedule, has of the things that take time to prove.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
struct Size {
    operations: u64,
    ensures: u64,
}

impl Size {
    fn of(part: &Schedule) -> Self {
        Self { operations: part.num_operations(), ensures: part.num_ensures() }
    }
}

/// Longer buffers can be proved, but no rank has the memory to run on them.
const MAX_BUFFER_BYTES: u64 = 1 << 44;

impl Communicator {
    /// Instantiates, checks and optimises a template for these ranks, all of which must call this.
    ///
    /// A wrong schedule is refused on every rank, before anything is sent.
    pub fn load(&self, template: &Template, instance: &Instance, passes: &[Pass]) -> Result<Plan> {
        let own = instance.clone().hosts(self.hosts().clone()).only_rank(self.rank());
        self.compile_part(template.instantiate(&own), passes, GATHER_LIMITS)
    }

    /// Does the same for a built schedule. Each rank may pass the whole, or just its own part.
    pub fn compile(&self, schedule: &Schedule, passes: &[Pass]) -> Result<Plan> {
        self.compile_part(self.own_part(schedule), passes, GATHER_LIMITS)
    }

    /// Makes a plan of a schedule that is known to be right, without any communication.
    #[doc(hidden)]
    pub fn trust(&self, part: Schedule) -> Result<Plan> {
        let part = if part.ranks.len() == 1 { Ok(part) } else { self.own_part(&part) };
        let part = part.and_then(|part| check::check_ranks(&part).map(|()| part)).map_err(|error| self.abort(error))?;
        self.lower_to_plan(part, &Hints::default(), Analysis::default())
    }

    /// A failure ends the job, because the other ranks go on without asking whether this one has its plan.
    fn lower_to_plan(&self, part: Schedule, hints: &Hints, analysis: Analysis) -> Result<Plan> {
        let plan = lower(part, hints).and_then(|executable| Plan::new(self, executable, Rc::new(analysis), None));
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

    /// An error that any rank has in its `part` becomes that of all.
    pub(crate) fn compile_part(&self, part: Result<Schedule>, passes: &[Pass], limits: GatherLimits) -> Result<Plan> {
        let part = part.and_then(|part| {
            check::check_ranks(&part)?;
            check_size(&part)?;
            Ok(part)
        });
        let own = part.as_ref().map_err(Error::clone);
        let outline = own.clone().map(|part| (Verbatim(part.outline()), Size::of(part)));
        let (Size { operations, ensures }, expected) =
            self.decide_on_root(outline, |outlines| compare_outlines(own?, outlines))?;

        let mut analysis = Analysis { expected, ..Analysis::default() };
        let (part, hints) = if operations + ensures <= limits.whole {
            self.compile_on_root(part?, passes, &mut analysis)?
        } else {
            let (part, mut checked) = self.compile_per_rank(part?, passes, limits.message_order)?;
            checked.unproved_ensures = ensures;
            let operations = operations + ensures;
            checked.warnings.push(format!(
                "with {operations} operations, above {}, no claim is proved, and the only rewrite is to cut large \
                 network messages; `goalc check` and `goalc optimize` have no such limit",
                limits.whole
            ));
            // Without a proof, it is not known that the schedule can do without buffering.
            let buffers_signals = checked.needs_buffering || !checked.deadlock_free;
            analysis.checked = checked;
            (part, Hints { buffers_signals, ..Hints::default() })
        };
        analysis.buffers_signals = hints.buffers_signals;
        self.lower_to_plan(part, &hints, analysis)
    }

    /// Rank 0 checks and optimises the whole schedule, and sends each rank its part of the result.
    fn compile_on_root(&self, part: Schedule, passes: &[Pass], analysis: &mut Analysis) -> Result<(Schedule, Hints)> {
        let (Verbatim(mut compiled), hints, checked) = self.decide_on_root(Ok(Verbatim(part.clone())), |parts| {
            let mut whole = part.join_received(parts)?;
            let (flow, checked) = if passes.is_empty() {
                check::analyse(&whole)?
            } else {
                let (optimized, flow, report) = passes::optimize_with_flow(&whole, self.machine(), passes)?;
                whole = optimized;
                let checked = report.checked.clone();
                analysis.optimized = Some(report);
                (flow, checked)
            };
            flow.matching.pin_classic(&mut whole);
            let urgency = urgencies(&whole, &flow);
            let answer = |rank| {
                let hints = Hints {
                    urgency: urgency.of_rank(rank).to_vec(),
                    buffers_signals: checked.needs_buffering,
                    ..Hints::default()
                };
                let part = whole.part(rank).expect("a whole schedule holds every rank");
                (Verbatim(part), hints, checked.clone())
            };
            let answers = (0..whole.size).map(answer).collect();
            analysis.whole = Some(whole);
            Ok(answers)
        })?;
        // Source texts are not sent, since every rank has them.
        compiled.origins.sources = part.origins.sources;
        analysis.checked = checked;
        Ok((compiled, hints))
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

/// Gives each rank the size of the whole, and what the claim expects of it.
fn compare_outlines(own: &Schedule, outlines: Vec<(Verbatim, Size)>) -> Result<Vec<(Size, Option<Vec<Expected>>)>> {
    let (outlines, counts): (Vec<_>, Vec<Size>) = outlines.into_iter().unzip();
    if let Some(rank) = outlines.iter().position(|Verbatim(outline)| outline.recipe != own.recipe) {
        return Err(different(rank, "schedules or parameters"));
    }
    let whole = own.join_received(outlines)?;
    let sum = |count: fn(&Size) -> u64| counts.iter().map(count).sum();
    let total = Size { operations: sum(|size| size.operations), ensures: sum(|size| size.ensures) };
    let Some(claim) = &whole.claim else { return Ok(vec![(total, None); counts.len()]) };
    let expected = claim
        .expected(&whole)
        .map_err(|cause| whole.point(Diagnostic::new(cause), None, claim.origin, "claimed here"))?;
    Ok(expected.into_iter().map(|expected| (total, Some(expected))).collect())
}
