//! Pipelining: cuts messages, and the copies and reductions between them, into segments that can overlap.
//!
//! The segment size is found by simulating candidates, from large to small.

use goalc_base::Result;

use super::current::{Current, Proposal};
use crate::ir::{Action, BufferId, Message, Op, Order, Rank, Schedule};

/// In bytes. Below this, a message's overhead outweighs its transfer on any machine.
pub(super) const SMALLEST_SEGMENT: u64 = 1 << 10;
/// A segment of a message that transposes has at least this many rows, so that each cache line is visited once.
const FEWEST_TRANSPOSED_ROWS: u64 = 16;
/// The most operations that cutting may add. More would take longer to simulate than they are likely to save.
const MAX_OPERATIONS: u64 = 1 << 19;
/// The first cut must bring the predicted time below this fraction of the uncut schedule's.
const FIRST_CUT_THRESHOLD: f64 = 0.97;
/// A smaller segment must bring the time below this fraction of the best so far, since real overheads are seldom below
/// the model's.
const FINER_CUT_THRESHOLD: f64 = 0.995;

pub(super) fn propose(current: &Current) -> Result<Option<Proposal>> {
    let Current { schedule, machine, hosts, .. } = current;
    let messages =
        schedule.ops().filter_map(|(id, op)| Some((id.rank, op.action.message().filter(|m| m.region().is_some())?)));
    let (mut sizes, mut crosses_network) = (Vec::new(), false);
    let mut smallest = 0;
    for (rank, message) in messages {
        let transposes = |region| Some((region, schedule.layouts.get(region)?.transposed_axis()?));
        if let Some((region, (_, row))) = message.region().and_then(transposes) {
            smallest = smallest.max(schedule.bytes(region.slice(0..row)).saturating_mul(FEWEST_TRANSPOSED_ROWS));
        }
        sizes.push(schedule.message_bytes(message));
        crosses_network |= hosts.host(rank as usize) != hosts.host(message.peer as usize);
    }
    let largest = sizes.iter().copied().max().unwrap_or(0);
    let representatives = if schedule.symmetry.is_some() { hosts.period() as u64 } else { 1 };
    let uniform = machine.uniform();
    let link = if crosses_network { &uniform.network } else { &uniform.local };
    // A topology's file may leave out the eager limit. The model then has no handshakes, but the real network does.
    let hides_handshakes = crosses_network && link.eager_limit < machine.network.eager_limit;
    let eager = (link.eager_limit / SMALLEST_SEGMENT).max(1) * SMALLEST_SEGMENT;
    // Coarse steps down to the eager limit, and finer ones below it for as long as they help.
    let above = (0..31).rev().map(|power| 1 << (2 * power)).filter(|&segment| segment >= 2 * eager.min(1 << 62));
    let below =
        (0..=eager.ilog2()).rev().map(|power| 1 << power).filter(|segment| (SMALLEST_SEGMENT..eager).contains(segment));
    let (mut best, mut time, mut previous) = (None, FIRST_CUT_THRESHOLD * current.predicted as f64, f64::INFINITY);
    for segment in above.chain([eager]).chain(below).filter(|segment| (smallest..largest).contains(segment)) {
        let added = sizes.iter().map(|size| size.div_ceil(segment) - 1).fold(0, u64::saturating_add);
        if added.saturating_mul(3 * representatives) / 2 > MAX_OPERATIONS {
            break;
        }
        let mut candidate = schedule.clone();
        cut(&mut candidate, segment)?;
        let predicted = current.predict(&candidate)? as f64;
        let time_so_far = if best.is_some() { time } else { current.predicted as f64 };
        let avoids_handshakes = hides_handshakes && segment == eager && FINER_CUT_THRESHOLD * predicted <= time_so_far;
        if predicted < FINER_CUT_THRESHOLD * time || avoids_handshakes {
            let count = sizes.iter().filter(|&&size| size > segment).count() / 2;
            let summary = format!("{count} messages cut into segments of {} KiB", segment >> 10);
            (best, time) = (Some(Proposal { schedule: candidate, summary }), predicted);
        } else if segment < eager && predicted >= FINER_CUT_THRESHOLD * previous {
            break;
        }
        previous = predicted;
    }
    Ok(best)
}

/// Cuts operations at multiples of `segment` bytes from their own start, so both ends of a message are cut alike.
pub fn cut(schedule: &mut Schedule, segment: u64) -> Result<()> {
    for position in 0..schedule.ranks.len() {
        let rank = &schedule.ranks[position];
        let is_cut = operations_to_cut(schedule, rank, segment);
        if !is_cut.contains(&true) {
            continue;
        }
        let (mut ops, mut starts) = (Vec::new(), vec![0]);
        for (op, is_cut) in rank.ops().zip(is_cut) {
            match op.action.accesses().first().filter(|_| is_cut) {
                Some(&(_, region)) => {
                    let step = (segment / schedule.buffer(region.buffer).element.size() as u64).max(1);
                    ops.extend((0..region.len()).step_by(step as usize).map(|start| {
                        let mut piece = op.clone();
                        piece.action.map_regions(|_, region| region.slice(start..region.len().min(start + step)));
                        piece
                    }));
                }
                None => ops.push(op.clone()),
            }
            starts.push(ops.len() as u32);
        }
        let mut stated = Vec::new();
        for (earlier, later, mut order) in rank.stated() {
            let pieces = |index: u32| starts[index as usize]..starts[index as usize + 1];
            let (mut from, to) = (pieces(earlier), pieces(later));
            // An empty copy joins the two sets of segments, which would otherwise need an edge for each pair.
            if from.len() > 1 && to.len() > 1 {
                let (nothing, join) = (BufferId::new(0).region(0..0), ops.len() as u32);
                ops.push(Op { action: Action::Copy { from: nothing, to: nothing }, origin: rank.op(later).origin });
                stated.extend(from.map(|piece| (piece, join, order)));
                (from, order) = (join..join + 1, Order::Requires);
            }
            stated.extend(from.flat_map(|a| to.clone().map(move |b| (a, b, order))));
        }
        schedule.ranks[position].rebuild(ops, stated);
        schedule.ranks[position].link(&schedule.buffers, &schedule.layouts)?;
    }
    Ok(())
}

/// Which operations to cut: the large messages, and the large copies and reductions that data flow joins to them.
fn operations_to_cut(schedule: &Schedule, rank: &Rank, segment: u64) -> Vec<bool> {
    let is_large = |index: u32| {
        let action = &rank.op(index).action;
        !action.is_effect() && action.accesses().iter().all(|access| schedule.bytes(access.1) > segment)
    };
    let is_message = |index: u32| rank.op(index).action.message().and_then(Message::region).is_some();
    let mut pending: Vec<_> = (0..rank.len()).filter(|&index| is_message(index) && is_large(index)).collect();
    let mut is_cut = vec![false; rank.len() as usize];
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut is_cut[index as usize], true) {
            let neighbours = rank.predecessors(index).chain(rank.successors(index));
            pending.extend(
                neighbours.filter(|&(other, order)| order == Order::Data && is_large(other)).map(|edge| edge.0),
            );
        }
    }
    is_cut
}
