//! Pacing: a rank gives the network only a window of its bytes at a time, and sends more as receivers acknowledge them.
//!
//! Otherwise all of a large exchange waits in the network's queues at once. Urgent data then shares the links with what
//! is needed last, and TCP's own acknowledgements wait behind both, so that links fall idle. This is a sliding window
//! over all of a rank's peers, so the order of its sends decides what travels when.

use hashbrown::HashMap;

use crate::ir::{Action, Hosts, Message, Op, Order, Payload, Rank, Schedule};

/// A receiver acknowledges each time that this share of a window has come from one sender.
const ACKNOWLEDGEMENTS_PER_WINDOW: u64 = 4;

/// An order of sends, by groups. Within a group the peers take turns, in proportion to their bytes.
///
/// Pacing adds no deadlock if, on all ranks, no message has to wait for one of a later group.
#[derive(Clone, Copy)]
pub enum Groups {
    /// Those between one kernel and the next, in program order.
    BetweenKernels,
    /// Those to the next rank, then those to the one after it, and so on round.
    ByDistance,
}

struct Send {
    op: u32,
    peer: u32,
    bytes: u64,
    group: u32,
    /// The receive of its acknowledgement, if it gets one.
    acknowledgement: Option<u32>,
}

/// Paces the messages between hosts. Both ends count a pair's bytes alike, so ranks need not see each other's parts.
pub fn pace(schedule: &mut Schedule, hosts: &Hosts, window: u64, groups: Groups) {
    for position in 0..schedule.ranks.len() {
        let sizes = schedule.ranks[position].ops().map(|op| op.action.message().map(|own| schedule.message_bytes(own)));
        let sizes = Vec::from_iter(sizes.map(Option::unwrap_or_default));
        let rank = &mut schedule.ranks[position];
        let sends = acknowledge(rank, &sizes, hosts, window / ACKNOWLEDGEMENTS_PER_WINDOW, groups);
        hold_back(rank, &in_turns(sends), window);
    }
}

/// Adds both ends of an acknowledgement after each `interval` bytes of a pair, and returns the sends between hosts.
fn acknowledge(rank: &mut Rank, sizes: &[u64], hosts: &Hosts, interval: u64, groups: Groups) -> Vec<Send> {
    // For each direction and peer: the bytes since the last acknowledgement, and how many of those there have been.
    let mut streams = HashMap::<(bool, u32), (u64, u64)>::new();
    let (mut sends, mut kernels, size) = (Vec::new(), 0, hosts.num_ranks() as u32);
    for (op, &bytes) in (0..).zip(sizes) {
        let Op { action, origin } = rank.op(op);
        kernels += u32::from(matches!(action, Action::Exec(_)));
        let is_remote = |peer: &u32| hosts.host(*peer as usize) != hosts.host(rank.id as usize);
        let Some(peer) = action.message().map(|message| message.peer).filter(is_remote) else { continue };
        let (is_send, origin) = (action.is_send(), *origin);
        let (unacknowledged, count) = streams.entry((is_send, peer)).or_default();
        *unacknowledged += bytes;
        let acknowledgement = (*unacknowledged >= interval).then(|| {
            let signal = Message::new(Payload::Bytes(0), peer, *count);
            (*unacknowledged, *count) = (0, *count + 1);
            let added =
                rank.push(Op { action: if is_send { Action::Recv(signal) } else { Action::Send(signal) }, origin });
            rank.order(op, added, if is_send { Order::IRequires } else { Order::Requires });
            added
        });
        let group = match groups {
            Groups::BetweenKernels => kernels,
            Groups::ByDistance => (peer + size - rank.id) % size,
        };
        sends.extend(is_send.then_some(Send { op, peer, bytes, group, acknowledgement }));
    }
    sends
}

/// Sorts sends by group, and then by how far each lies through its peer's bytes in that group.
fn in_turns(sends: Vec<Send>) -> Vec<Send> {
    let mut totals = HashMap::<(u32, u32), u64>::new();
    let middles = Vec::from_iter(sends.iter().map(|send| {
        let total = totals.entry((send.group, send.peer)).or_default();
        *total += send.bytes;
        *total - send.bytes / 2
    }));
    let share = |(send, middle): (Send, u64)| (middle as f64 / totals[&(send.group, send.peer)] as f64, send);
    let mut sends = Vec::from_iter(sends.into_iter().zip(middles).map(share));
    sends.sort_by(|a, b| a.1.group.cmp(&b.1.group).then(a.0.total_cmp(&b.0)));
    sends.into_iter().map(|(_, send)| send).collect()
}

/// Starts the sends in their order, each once those that lie a window before its end have been acknowledged.
fn hold_back(rank: &mut Rank, sends: &[Send], window: u64) {
    if sends.iter().all(|send| send.acknowledgement.is_none()) {
        return;
    }
    let (mut oldest, mut in_flight) = (0, sends[0].bytes);
    for (position, send) in sends.iter().enumerate().skip(1) {
        rank.order(sends[position - 1].op, send.op, Order::IRequires);
        in_flight += send.bytes;
        while in_flight > window && oldest < position {
            if let Some(acknowledgement) = sends[oldest].acknowledgement {
                rank.order(acknowledgement, send.op, Order::Requires);
            }
            (in_flight, oldest) = (in_flight - sends[oldest].bytes, oldest + 1);
        }
    }
}
