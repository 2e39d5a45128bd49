//! Message aggregation: several messages between one pair of ranks become one.
//!
//! Transfers are given levels by their depth in the dependency graph, and only those of one level are merged, so no
//! cycle can arise. Regions that are adjacent at both ends are sent in place. Others are packed into scratch where the
//! copies cost less than the messages that they save.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use goalc_base::Result;

use super::current::{Current, Proposal};
use super::{copies, tags};
use crate::check::Event;
use crate::ir::{Action, Message, Op, OpId, Order, Payload, PerOp, Region, Schedule};
use crate::model::{Compute, Link};

/// The largest merged message, in bytes. Its element count then fits the `int` of any MPI.
const MAX_BYTES: u64 = 1 << 30;
/// The first candidate is kept unless it is predicted to be slower by more than one part in this many, because real
/// messages cost more than the model's.
const SLOWDOWN_DIVISOR: u64 = 200;

/// A matched send and receive. In both arrays the send comes first.
#[derive(Clone, Copy, PartialEq)]
struct Transfer {
    ends: [OpId; 2],
    regions: [Region; 2],
}

/// Transfers that become one message, in the order of their data.
type Bundle = Vec<Transfer>;

pub(super) fn propose(current: &Current) -> Result<Option<Proposal>> {
    let (mut best, mut time, mut tried) = (None, current.predicted, vec![Vec::new()]);
    for levels in [levels_from_start(current), levels_from_end(current)] {
        for stays_eager in [false, true] {
            let bundles = bundle(current, &levels, stays_eager);
            if tried.contains(&bundles) {
                continue;
            }
            let candidate = rewrite(current, &bundles)?;
            let predicted = current.predict(&candidate)?;
            if predicted < time || best.is_none() && predicted <= time + time / SLOWDOWN_DIVISOR {
                let summary =
                    format!("{} messages become {}", bundles.iter().map(Vec::len).sum::<usize>(), bundles.len());
                (best, time) = (Some(Proposal { schedule: candidate, summary }), predicted);
            }
            tried.push(bundles);
        }
    }
    Ok(best)
}

fn has_data(current: &Current, id: OpId) -> bool {
    current.schedule.op(id).action.message().is_some_and(|message| message.region().is_some())
}

/// Each transfer's level when it runs as soon as possible: the number of transfers on the longest chain that ends with
/// it. Levels rise strictly along every chain, so merging within a level cannot close a cycle.
pub(super) fn levels_from_start(current: &Current) -> PerOp<u32> {
    let Current { schedule, flow, .. } = current;
    let mut levels = PerOp::from_fn(schedule, |_| [0, 0]);
    for &Event { op, is_finish } in &flow.events {
        levels[op][usize::from(is_finish)] = if is_finish {
            levels[op][0].max(levels[flow.matching.partner(op)][0]) + u32::from(has_data(current, op))
        } else {
            let predecessors = schedule.ranks[op.rank as usize].predecessors(op.index);
            predecessors
                .map(|(index, order)| levels[OpId { index, ..op }][usize::from(order != Order::IRequires)])
                .max()
                .unwrap_or(0)
        };
    }
    PerOp::from_fn(schedule, |id| levels[id][1])
}

/// Each transfer's level when it runs as late as possible, counted from the end.
fn levels_from_end(current: &Current) -> PerOp<u32> {
    let Current { schedule, flow, .. } = current;
    let mut levels = PerOp::from_fn(schedule, |_| [0, 0]);
    let of_transfer = |levels: &PerOp<[u32; 2]>, id| levels[id][1].max(levels[flow.matching.partner(id)][1]);
    for &Event { op, is_finish } in flow.events.iter().rev() {
        let own = if is_finish { 0 } else { of_transfer(&levels, op) + u32::from(has_data(current, op)) };
        let released = schedule.ranks[op.rank as usize]
            .successors(op.index)
            .filter(|edge| (edge.1 != Order::IRequires) == is_finish);
        levels[op][usize::from(is_finish)] =
            released.map(|(index, _)| levels[OpId { index, ..op }][0]).fold(own, u32::max);
    }
    PerOp::from_fn(schedule, |id| of_transfer(&levels, id))
}

/// Groups the transfers by sender, receiver, level and element type, and splits each group into bundles. With
/// `stays_eager`, no bundle passes the link's eager limit.
fn bundle(current: &Current, levels: &PerOp<u32>, stays_eager: bool) -> Vec<Bundle> {
    let Current { schedule, flow, machine, hosts, .. } = current;
    // Merging delays an operation's start, so an operation whose start another waits for is left alone.
    let region = |id: OpId| {
        let start_is_awaited =
            schedule.ranks[id.rank as usize].successors(id.index).any(|edge| edge.1 == Order::IRequires);
        schedule.op(id).action.message().and_then(Message::region).filter(|_| !start_is_awaited)
    };
    let mut groups: BTreeMap<_, Vec<Transfer>> = BTreeMap::new();
    for (send, receive) in flow.matching.pairs(schedule) {
        if let (Some(from), Some(to)) = (region(send), region(receive)) {
            let key = (send.rank, receive.rank, levels[send], schedule.buffer(from.buffer).element);
            groups.entry(key).or_default().push(Transfer { ends: [send, receive], regions: [from, to] });
        }
    }
    let groups = groups.into_iter().filter(|(_, group)| group.len() > 1).flat_map(|((from, to, ..), group)| {
        let link = machine.link(hosts, from, to);
        split_group(
            schedule,
            group,
            link,
            &machine.compute,
            if stays_eager { link.eager_limit.min(MAX_BYTES) } else { MAX_BYTES },
        )
    });
    groups.filter(|bundle| bundle.len() > 1).collect()
}

fn are_adjacent(a: Region, b: Region) -> bool {
    (a.buffer, a.layout) == (b.buffer, b.layout) && a.end == b.start
}

/// Joins what adjoins at both ends, and then packs the runs that cost less to copy than to send alone.
fn split_group(
    schedule: &Schedule,
    mut group: Vec<Transfer>,
    link: &Link,
    compute: &Compute,
    limit: u64,
) -> Vec<Bundle> {
    let mut sorted_by = |end: usize| {
        group.sort_by_key(|transfer| transfer.regions[end]);
        let breaks = |side: usize| {
            group.windows(2).filter(|pair| !are_adjacent(pair[0].regions[side], pair[1].regions[side])).count()
        };
        (breaks(0) + breaks(1), group.clone())
    };
    let (_, group) = std::cmp::min_by_key(sorted_by(0), sorted_by(1), |order| order.0);
    let bytes = |bundle: &[Transfer]| bundle.iter().map(|transfer| schedule.bytes(transfer.regions[0])).sum::<u64>();
    let runs =
        group.chunk_by(|a, b| are_adjacent(a.regions[0], b.regions[0]) && are_adjacent(a.regions[1], b.regions[1]));
    let pays = |run: &&[Transfer]| {
        2.0 * (compute.operation + compute.copy_per_byte * bytes(run) as f64) < 2.0 * link.overhead + link.gap
    };
    let (small, large): (Vec<_>, Vec<_>) = runs.partition(pays);
    let mut bundles = pack(small.into_iter(), link.eager_limit.min(limit), bytes);
    bundles.extend(large.into_iter().flat_map(|run| pack(run.chunks(1), limit, bytes)));
    bundles
}

/// Packs consecutive pieces into bundles of at most `limit` bytes, by next fit.
fn pack<'a>(
    pieces: impl Iterator<Item = &'a [Transfer]>,
    limit: u64,
    bytes: impl Fn(&[Transfer]) -> u64,
) -> Vec<Bundle> {
    let (mut bundles, mut filled) = (Vec::<Bundle>::new(), 0);
    for piece in pieces {
        filled += bytes(piece);
        match bundles.last_mut().filter(|_| filled <= limit) {
            Some(last) => last.extend(piece),
            None => {
                bundles.push(piece.to_vec());
                filled = bytes(piece);
            }
        }
    }
    bundles
}

/// The schedule with each bundle replaced by one message.
fn rewrite(current: &Current, bundles: &[Bundle]) -> Result<Schedule> {
    let mut schedule = current.schedule.clone();
    current.flow.matching.pin_data(&mut schedule);
    // The first transfer of a bundle stands for it at each end, and gives it its tag.
    let mut leaders = PerOp::from_fn(&schedule, |id| id.index);
    let mut replacements = PerOp::from_fn(&schedule, |_| Vec::new());
    for (bundle, end) in bundles.iter().flat_map(|bundle| [(bundle, 0), (bundle, 1)]) {
        let leader = bundle[0].ends[end];
        bundle.iter().for_each(|transfer| leaders[transfer.ends[end]] = leader.index);
        replacements[leader] = merged_end(&mut schedule, bundle, end);
    }
    for rank in &mut schedule.ranks {
        let (leaders, replacements) = (leaders.of_rank(rank.id), replacements.of_rank(rank.id));
        let edges: Vec<_> =
            rank.edges().map(|(a, b, order)| (leaders[a as usize], leaders[b as usize], order)).collect();
        let (mut ops, mut positions) = (Vec::new(), vec![0; leaders.len()]);
        for index in topological_order(leaders, &edges) {
            let replacement = match &replacements[index as usize][..] {
                [] => std::slice::from_ref(rank.op(index)),
                merged => merged,
            };
            positions[index as usize] =
                (ops.len() + replacement.iter().position(|op| op.action.message().is_some()).unwrap_or(0)) as u32;
            ops.extend_from_slice(replacement);
        }
        let stated = edges.into_iter().filter(|edge| edge.2 != Order::Data);
        rank.rebuild(ops, stated.map(|(a, b, order)| (positions[a as usize], positions[b as usize], order)));
    }
    schedule.link()?;
    copies::remove(&mut schedule)?;
    if !current.flow.matching.depends_on_timing {
        tags::renumber(&mut schedule)?;
    }
    Ok(schedule)
}

/// One end's merged message, with the copies that pack or unpack it.
fn merged_end(schedule: &mut Schedule, bundle: &Bundle, end: usize) -> Vec<Op> {
    let mut message = schedule.op(bundle[0].ends[end]).clone();
    let runs = bundle.chunk_by(|a, b| are_adjacent(a.regions[end], b.regions[end]));
    let runs: Vec<_> = runs
        .map(|run| (run[0].ends[end], Region { end: run[run.len() - 1].regions[end].end, ..run[0].regions[end] }))
        .collect();
    let (mut ops, (first, mut whole)) = (Vec::new(), runs[0]);
    if runs.len() > 1 {
        let element = schedule.buffer(whole.buffer).element;
        whole = schedule.allocate(first.rank, "packed", element, runs.iter().map(|run| run.1.len()).sum());
        let mut filled = 0;
        for (id, region) in runs {
            let packed = whole.slice(filled..filled + region.len());
            let action = if end == 0 {
                Action::Copy { from: region, to: packed }
            } else {
                Action::Copy { from: packed, to: region }
            };
            ops.push(Op { action, origin: schedule.op(id).origin });
            filled += region.len();
        }
    }
    message.action.message_mut().expect("transfers are of messages").payload = Payload::Data(whole);
    ops.insert(if end == 0 { ops.len() } else { 0 }, message);
    ops
}

/// The leaders in topological order (Kahn's algorithm), with ties broken by program order.
fn topological_order(leaders: &[u32], edges: &[(u32, u32, Order)]) -> Vec<u32> {
    let (mut unmet, mut successors) = (vec![0; leaders.len()], vec![Vec::new(); leaders.len()]);
    for &(earlier, later, _) in edges {
        unmet[later as usize] += 1;
        successors[earlier as usize].push(later);
    }
    let is_free = |&index: &u32| leaders[index as usize] == index && unmet[index as usize] == 0;
    let mut ready: BinaryHeap<_> = (0..leaders.len() as u32).filter(is_free).map(Reverse).collect();
    let mut sorted = Vec::new();
    while let Some(Reverse(index)) = ready.pop() {
        sorted.push(index);
        for &later in &successors[index as usize] {
            unmet[later as usize] -= 1;
            ready.extend((unmet[later as usize] == 0).then_some(Reverse(later)));
        }
    }
    sorted
}
