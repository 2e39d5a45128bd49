//! Shares the iterations of a stage's loops out among ranks, instead of each step within them.
//!
//! Every rank then has all of the stage's operands, runs its iterations as one process would, and sends nothing until
//! the results are added. That suits a long sum over small operands, such as the (T) correction.

use std::ops::Range;
use std::sync::Arc;

use goalc_base::Result;
use goalc_planner::plan::stage::Stage;
use goalc_planner::plan::{Observed, Plan, Steps};

use super::local::Local;
use super::loops::{Room, StageRun};
use super::ranks::OnRanks;
use crate::distribute::Site;
use crate::{Device, Distributed};

/// Iterations are listed down to the loop at which there are so many for each rank.
const UNITS_FOR_EACH: usize = 256;
/// The time that ranks wait for operands, for each other and for the sum may be this share of that of their work.
const MOST_OVERHEAD: f64 = 0.3;

/// Consecutive iterations of the innermost loop, and their share of the work.
type Unit = (Range<u64>, f64);

/// The iterations that are run, in order. Those of the inner loops stay together once there are `enough`.
fn units(stage: &Stage, enough: usize) -> Option<Vec<Unit>> {
    let mut span = stage.loops.iter().try_fold(1u64, |all, own| all.checked_mul(own.trips()))?;
    // Each with its first iteration, its last trip and its share.
    let mut units = vec![(0, 0, 1.0)];
    for (depth, own) in stage.loops.iter().enumerate() {
        if units.len() >= enough && depth >= stage.ordered_loops {
            break;
        }
        (units.len() as u64).checked_mul(own.trips()).filter(|&count| count < 1 << 24)?;
        span /= own.trips();
        let trips = |last: u64| if (1..stage.ordered_loops).contains(&depth) { last + 1 } else { own.trips() };
        let share = |trip: u64| (own.range(trip).end - own.range(trip).start) as f64 / own.extent as f64;
        let inner = |(first, last, outer): (u64, u64, f64)| {
            (0..trips(last)).map(move |trip| (first + trip * span, trip, outer * share(trip)))
        };
        units = units.into_iter().flat_map(inner).collect();
    }
    Some(units.into_iter().map(|(first, _, share)| (first..first + span, share)).collect())
}

/// Each rank's iterations, if sharing them out is quick, and the busiest rank's time.
fn shares(steps: &Steps, stage: &Stage, site: Site) -> Option<(Vec<Range<u64>>, f64)> {
    let is_added_last =
        |&root: &usize| stage.tasks[root].depth == stage.loops.len() && !steps.graph[stage.tasks[root].node].drops;
    if site.ranks == 1
        || stage.loops.is_empty()
        || stage.mirrored_loop().is_some()
        || !stage.roots.iter().all(is_added_last)
    {
        return None;
    }
    let units = units(stage, UNITS_FOR_EACH * site.ranks)?;
    let all: f64 = units.iter().map(|unit| unit.1).sum();
    let (mut shares, mut before) = (vec![(0..0, 0.0); site.ranks], 0.0);
    for (range, share) in units {
        let (own, load) =
            &mut shares[(((before + share / 2.0) / all * site.ranks as f64) as usize).min(site.ranks - 1)];
        (*own, *load) = (if *load == 0.0 { range.start } else { own.start }..range.end, *load + share);
        before += share;
    }
    let busiest = shares.iter().map(|own| own.1).fold(0.0, f64::max) / all * stage.nanoseconds;
    let moved: f64 = stage.fetched().chain(stage.results()).map(|node| steps.estimated_bytes(node)).sum();
    let time = busiest + moved * site.moving(size_of::<f64>()) / size_of::<f64>() as f64;
    (time <= (1.0 + MOST_OVERHEAD) * stage.nanoseconds / site.ranks as f64)
        .then(|| (shares.into_iter().map(|own| own.0).collect(), busiest))
}

/// The share of a plan's time that lies in stages whose iterations can be shared out, given the memory.
pub(super) fn shareable(Plan(steps): &Plan, site: Site) -> f64 {
    let stages = steps.stages.iter().filter(|stage| shares(steps, stage, site).is_some());
    stages.map(|stage| stage.nanoseconds).sum::<f64>() / steps.stages.iter().map(|stage| stage.nanoseconds).sum::<f64>()
}

/// The stage's results, unless it is not to be run in this way.
pub(super) fn run(
    backend: &mut OnRanks,
    steps: &Steps,
    stage: &Stage,
    wholes: &[Option<Distributed>],
    room: Room,
    slices: Option<&[Range<u64>]>,
) -> Result<Option<(Vec<Distributed>, Observed)>> {
    let (ranks, settings) = (&mut *backend.ranks, steps.settings);
    let Some((shares, nanoseconds)) = shares(steps, stage, ranks.site()).filter(|_| backend.device == Device::Cpu)
    else {
        return Ok(None);
    };
    let size = ranks.size() as f64;
    let operands: f64 = stage.fetched().filter_map(|node| wholes[node].as_ref()).map(Distributed::whole_bytes).sum();
    let at_hand: f64 = wholes.iter().flatten().map(|value| value.size().most_bytes as f64).sum();
    let budget = if settings.memory.is_some() {
        settings.own_budget()
    } else {
        settings.own_budget() / size / goalc_planner::plan::Settings::PLANNED_SHARE
    };
    let free = budget - operands - at_hand;
    if stage.bytes > free {
        return Ok(None);
    }

    let mut whole = vec![None; wholes.len()];
    for (node, value) in stage.fetched().filter_map(|node| Some((node, wholes[node].as_ref()?))) {
        if whole[node].is_none() {
            whole[node] = Some(ranks.whole(value)?);
        }
    }
    let own = shares.get(ranks.rank()).cloned().unwrap_or_default();
    let within = |wanted: &Range<u64>| wanted.start.max(own.start)..wanted.end.min(own.end);
    let own = Vec::from_iter(
        slices.unwrap_or(std::slice::from_ref(&own)).iter().map(within).filter(|range| !range.is_empty()),
    );
    let (drop_below, room) =
        (backend.drop_below, Room { held: room.held / size as u64, free: room.free.map(|_| free as u64) });
    ranks.foresee(nanoseconds);
    let outcome = ranks.alone(format!("iterations shared out among {} ranks", shares.len()), |context| {
        let mut local = Local::new(context.clone(), drop_below, &Arc::default(), Some(steps));
        StageRun::new(&mut local, steps, stage, &whole).run(room, Some(&own))
    })?;
    drop(whole);
    let (terms, observed) = outcome
        .unwrap_or_else(|| (Vec::new(), Observed { tasks: vec![(0, 0); stage.tasks.len()], ..Observed::default() }));
    let mut terms = terms.into_iter();
    let sum = |node: usize| {
        let (estimate, node) = (&steps.estimates[node], &steps.graph[node]);
        ranks.sum_of_terms(terms.next(), (node.shape(), node.dtype), estimate.is_array(), estimate.stored())
    };
    Ok(Some((stage.results().map(sum).collect::<Result<_>>()?, observed)))
}
