//! Gives messages with data the fewest tags that keep them with their partners.

use goalc_base::Result;
use hashbrown::HashMap;

use crate::check::Matching;
use crate::ir::Schedule;

pub(super) fn renumber(schedule: &mut Schedule) -> Result<()> {
    let matching = Matching::new(schedule)?;
    // For each pair of ranks and tag, the last receive that has it. These fall as the tags rise.
    let mut last_receives: HashMap<(u32, u32), Vec<u32>> = HashMap::new();
    let with_data: Vec<_> =
        matching.pairs(schedule).filter(|&(send, _)| !schedule.op(send).action.is_effect()).collect();
    for (send, receive) in with_data {
        let last = last_receives.entry((send.rank, receive.rank)).or_default();
        let tag = last.partition_point(|&index| index > receive.index);
        last.resize(last.len().max(tag + 1), 0);
        last[tag] = receive.index;
        for id in [send, receive] {
            schedule.action_mut(id).message_mut().expect("pairs are of messages").tag = tag as u64;
        }
    }
    Ok(())
}
