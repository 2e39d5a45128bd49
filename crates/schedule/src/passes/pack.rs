//! Packs a strided region once, where it is sent to several ranks and each message would pack it again.

use goalc_base::Result;

use super::current::{Current, Proposal};
use super::reroute::{Place, Rerouting, repeated_transfers};

pub(super) fn propose(current: &Current) -> Result<Option<Proposal>> {
    let mut groups = repeated_transfers(current);
    groups.retain(|group| !group[0].from.is_contiguous());
    if groups.is_empty() {
        return Ok(None);
    }
    let mut rerouting = Rerouting::new(current);
    for group in &groups {
        let (first, element) = (group[0], current.schedule.buffer(group[0].from.buffer).element);
        let packed = rerouting.schedule.allocate(first.send.rank, "packed", element, first.from.len());
        let place = Place::InsteadOf(first.send);
        rerouting.carry((place, first.from), (place, packed), first);
        for &transfer in group {
            rerouting.carry(
                (Place::InsteadOf(transfer.send), packed),
                (Place::InsteadOf(transfer.receive), transfer.to),
                transfer,
            );
        }
    }
    let Some(schedule) = rerouting.finish(current)? else { return Ok(None) };
    let messages: usize = groups.iter().map(Vec::len).sum();
    let summary = format!("{} strided regions are packed once for {messages} messages", groups.len());
    Ok(Current::is_worthwhile(current.predict(&schedule)?, current.predicted).then_some(Proposal { schedule, summary }))
}
