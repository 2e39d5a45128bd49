//! Rewrites a rank's part so that its messages within a host go from GPU to GPU.
//!
//! A sender copies the data to a slot of its own in the run's scratch, which other ranks can map, and sends only a
//! *ticket* that says where that is. The receiver copies from the slot, or reduces straight from it. No slot is used
//! twice, so no operation waits for more than it did. A run ends when each receiver has said that it has read its slots.
//!
//! Tickets lie in a buffer on the host. A copy *to* one writes where its source lies, and an operand that *is* one stands
//! for the memory that it names. `execute/streams.rs` gives them that meaning.

use goalc_base::Result;
use goalc_device::ipc::Ticket;
use goalc_schedule::ir::{Action, BufferId, ElementType, Message, Op, Order, Payload, Region, Role, Schedule};
use hashbrown::HashMap;

use super::lower::sole_reducers;

/// Slots may take this many times the bytes of a rank's buffers, and then so many more. A schedule that sends more than
/// that, such as a long loop, passes through the host.
const MOST_SLOTS_PER_BUFFER: u64 = 4;
const SPARE_SLOT_BYTES: u64 = 64 << 20;

/// The region of a message that has data, and whose peer `is_near`.
fn near_region(op: &Op, is_near: &dyn Fn(u32) -> bool) -> Option<(Message, Region)> {
    let message = op.action.message().filter(|message| is_near(message.peer))?;
    Some((*message, message.region().filter(|region| region.start < region.end)?))
}

pub fn slots_fit(part: &Schedule, is_near: &dyn Fn(u32) -> bool) -> bool {
    let rank = &part.ranks[0];
    let sends = rank.ops().filter(|op| op.action.is_send()).filter_map(|op| near_region(op, is_near));
    let held: u64 = part.buffer_ids().map(|id| part.bytes(id.region(0..rank.length(id)))).sum();
    sends.map(|(_, region)| part.bytes(region)).sum::<u64>() <= MOST_SLOTS_PER_BUFFER * held + SPARE_SLOT_BYTES
}

/// The reductions that can read a peer's slot in place of the region that receives it, by that receive.
fn direct_reducers(part: &Schedule) -> HashMap<u32, u32> {
    let (rank, mut reducers) = (&part.ranks[0], sole_reducers(part));
    reducers.retain(|&receive, &mut reducer| rank.successors(receive).all(|(later, _)| later >= reducer));
    reducers
}

/// Returns the buffer of tickets, which comes after all that lie on the GPU. Messages must be contiguous.
pub fn map_messages(part: &mut Schedule, is_near: &dyn Fn(u32) -> bool) -> Result<BufferId> {
    let (rank, reducers) = (part.ranks[0].clone(), direct_reducers(part));
    let mut slot_for = |op: &Op| {
        let (_, region) = near_region(op, is_near).filter(|_| op.action.is_send())?;
        let element = part.buffer(region.buffer).element;
        // Whole lines keep the next slot aligned for the widest loads.
        let slot = part.allocate(rank.id, "slots", element, region.len().next_multiple_of(128));
        Some(slot.buffer.region(slot.start..slot.start + region.len()))
    };
    let slots = Vec::from_iter(rank.ops().map(&mut slot_for));
    let (tickets, mut used) = (part.add_buffer("_tickets".to_owned(), Role::Scratch, ElementType::U8), 0);
    let mut next_ticket = || {
        used += size_of::<Ticket>() as u64;
        tickets.region(used - size_of::<Ticket>() as u64..used)
    };

    let (mut ops, mut positions) = (Vec::new(), Vec::new());
    // By reduction: a region that it reads, the ticket to read instead, and the peer.
    let mut replaced: HashMap<u32, Vec<(Region, Region, u32)>> = HashMap::new();
    // The operations that read a peer's slots, and those that send it tickets, each after that peer.
    let [mut readers, mut receivers]: [Vec<(u32, u32)>; 2] = Default::default();
    for ((op, slot), index) in rank.ops().zip(slots).zip(0..) {
        let (mut own, copy) = (op.clone(), |from, to| Op { action: Action::Copy { from, to }, origin: op.origin });
        let mut fetch = None;
        if let Some((Message { peer, .. }, region)) = near_region(op, is_near) {
            let ticket = next_ticket();
            own.action.map_regions(|_, _| ticket);
            match (slot, reducers.get(&index)) {
                (Some(slot), _) => {
                    ops.extend([copy(region, slot), copy(slot, ticket)]);
                    receivers.push((peer, ops.len() as u32));
                }
                (None, Some(&reducer)) => replaced.entry(reducer).or_default().push((region, ticket, peer)),
                (None, None) => {
                    fetch = Some(copy(ticket, region));
                    readers.push((peer, ops.len() as u32 + 1));
                }
            }
        } else if let Action::Reduce(reduce) = &mut own.action {
            for (region, ticket, peer) in replaced.remove(&index).unwrap_or_default() {
                *(if reduce.left == region { &mut reduce.left } else { &mut reduce.right }) = ticket;
                readers.push((peer, ops.len() as u32));
            }
        }
        let first = ops.len() as u32;
        ops.extend(std::iter::once(own).chain(fetch));
        positions.push([first, ops.len() as u32 - 1]);
    }

    let restate = |(earlier, later, order): (u32, u32, Order)| {
        (positions[earlier as usize][usize::from(order != Order::IRequires)], positions[later as usize][0], order)
    };
    let mut stated = Vec::from_iter(rank.stated().map(restate));
    // Both ends number these messages last, since they come last among those of the largest tag.
    let tag = rank.ops().filter_map(|op| Some(op.action.message()?.tag)).max().unwrap_or(0);
    for (mut earlier, acknowledgement) in [(readers, Action::Send as fn(Message) -> Action), (receivers, Action::Recv)]
    {
        earlier.sort_unstable();
        for of_peer in earlier.chunk_by(|a, b| a.0 == b.0) {
            stated.extend(of_peer.iter().map(|&(_, op)| (op, ops.len() as u32, Order::Requires)));
            let (peer, origin) = (of_peer[0].0, ops[of_peer[0].1 as usize].origin);
            ops.push(Op { action: acknowledgement(Message::new(Payload::Data(next_ticket()), peer, tag)), origin });
        }
    }
    part.ranks[0].set_length(tickets, used);
    part.ranks[0].rebuild(ops, stated);
    part.link().map(|()| tickets)
}
