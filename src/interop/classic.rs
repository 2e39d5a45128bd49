//! Export to classic GOAL, the format of the LogGOPSim simulator (Hoefler, Schneider and Lumsdaine, HPDC 2010).
//!
//! Import needs nothing here, since classic files are a subset of the language.

use std::collections::{BTreeMap, BTreeSet};

use goalc_base::Result;
use goalc_schedule::check::analyse;
use goalc_schedule::ir::{ANY_TAG, Action, Message, Op, Order, Origin, Payload, Schedule};
use goalc_schedule::loggops::local_duration;
use goalc_schedule::model::Machine;

/// LogGOPSim keeps 32 bits of a tag, and takes the largest such number for the wildcard.
const LARGEST_CLASSIC_TAG: u64 = u32::MAX as u64 - 1;

/// A whole schedule without its data: messages keep their sizes, and every dependency is stated.
/// `Display` prints the result in the form that LogGOPSim reads.
///
/// Local work becomes `calc`. Without a machine, it takes no time unless it states a cost.
pub fn to_classic(schedule: &Schedule, machine: Option<&Machine>) -> Result<Schedule> {
    let mut pinned = schedule.clone();
    if !schedule.buffers.is_empty() || !schedule.is_whole() {
        // Messages with data match in program order, but classic ones in the order in which they start.
        analyse(schedule)?.0.matching.pin_all(&mut pinned);
    }
    let short_tags = short_tags(&pinned);
    let mut classic = Schedule::idle(schedule.size, 0..schedule.size);
    let origin = |offset| Origin { offset, scope: Origin::NO_SCOPE };
    let sized = |message: &Message| Message {
        payload: Payload::Bytes(schedule.message_bytes(message)),
        tag: short_tags.get(&message.tag).copied().unwrap_or(message.tag),
        ..*message
    };
    for (from, to) in pinned.ranks.iter().zip(&mut classic.ranks) {
        for op in from.ops() {
            let action = match (&op.action, machine) {
                (Action::Send(message), _) => Action::Send(sized(message)),
                (Action::Recv(message), _) => Action::Recv(sized(message)),
                (calc @ Action::Calc { .. }, _) => calc.clone(),
                (local, Some(machine)) => {
                    Action::Calc { nanoseconds: machine.work(schedule, local).round() as u64, cpu: 0 }
                }
                (local, None) => Action::Calc { nanoseconds: local_duration(local), cpu: 0 },
            };
            to.push(Op { action, origin: origin(to.len()) });
        }
        for (earlier, later, order) in from.edges() {
            to.order(earlier, later, if order == Order::Data { Order::Requires } else { order });
        }
    }
    if classic.ops().next().is_none() {
        // LogGOPSim crashes on a file without operations.
        classic.ranks[0].push(Op { action: Action::Calc { nanoseconds: 0, cpu: 0 }, origin: origin(0) });
    }
    Ok(classic)
}

/// New numbers from 0 on for all tags, if some are too large for LogGOPSim to tell apart. Otherwise it is empty.
fn short_tags(schedule: &Schedule) -> BTreeMap<u64, u64> {
    let tags = || schedule.ops().filter_map(|(_, op)| Some(op.action.message()?.tag)).filter(|&tag| tag != ANY_TAG);
    if tags().all(|tag| tag <= LARGEST_CLASSIC_TAG) {
        return BTreeMap::new();
    }
    BTreeSet::from_iter(tags()).into_iter().zip(0..).collect()
}
