//! Node-aware aggregation: many small messages from one host to another travel as one.
//!
//! Their senders hand them to a leader on their host, which sends them all to a leader on the other, which hands them
//! out. Each pair of hosts has its own leaders, so that all ranks share the work. This is the three-step method of Bienz,
//! Gropp and Olson, "Node aware sparse matrix-vector multiplication", 2019. As in `merge`, only the transfers of one
//! level are joined, so no cycle can arise.

use std::collections::BTreeMap;

use goalc_base::Result;

use super::current::{Current, Proposal};
use super::merge;
use super::reroute::{Place, Rerouting, Transfer, transfers};

/// A message is small if at least this many of its size fit the eager limit.
const FEWEST_IN_EAGER_MESSAGE: u64 = 4;
/// Bytes above which no joined message gains, even on a network without an eager limit.
const LARGEST_JOINED_MESSAGE: u64 = 1 << 20;

pub(super) fn propose(current: &Current) -> Result<Option<Proposal>> {
    let bundles = bundle(current);
    if bundles.is_empty() {
        return Ok(None);
    }
    let mut rerouting = Rerouting::new(current);
    bundles.iter().for_each(|bundle| reroute(current, bundle, &mut rerouting));
    let Some(candidate) = rerouting.finish(current)? else { return Ok(None) };
    // A rank now has several messages for each leader on its host.
    let (schedule, predicted) = current.improve(candidate, merge::propose)?;
    let messages: usize = bundles.iter().map(Vec::len).sum();
    let summary = format!("{messages} messages between hosts become {}", bundles.len());
    Ok(Current::is_worthwhile(predicted, current.predicted).then_some(Proposal { schedule, summary }))
}

/// The transfers that are to travel together.
fn bundle(current: &Current) -> Vec<Vec<Transfer>> {
    let Current { schedule, hosts, machine, .. } = current;
    if hosts.num_hosts() == 1 || hosts.num_hosts() == hosts.num_ranks() {
        return Vec::new();
    }
    let limit = machine.network.eager_limit.min(LARGEST_JOINED_MESSAGE);
    let levels = merge::levels_from_start(current);
    // For each pair of hosts, level and type: the bundles, and the bytes in the last.
    let mut groups: BTreeMap<_, (Vec<Vec<Transfer>>, u64)> = BTreeMap::new();
    for transfer in transfers(current) {
        let [from, to] = [transfer.send, transfer.receive].map(|end| hosts.host(end.rank as usize));
        let bytes = schedule.bytes(transfer.from);
        if from == to || bytes > limit / FEWEST_IN_EAGER_MESSAGE {
            continue;
        }
        let element = schedule.buffer(transfer.from.buffer).element;
        let (bundles, filled) = groups.entry((from, to, levels[transfer.send], element)).or_default();
        match bundles.last_mut().filter(|_| *filled + bytes <= limit) {
            Some(last) => last.push(transfer),
            None => {
                bundles.push(vec![transfer]);
                *filled = 0;
            }
        }
        *filled += bytes;
    }
    groups.into_values().flat_map(|(bundles, _)| bundles).filter(|bundle| bundle.len() > 1).collect()
}

fn reroute(current: &Current, bundle: &[Transfer], rerouting: &mut Rerouting) {
    let host = |rank: u32| current.hosts.host(rank as usize);
    let leader = |end: fn(&Transfer) -> u32, other_host: usize| {
        let mut ranks: Vec<u32> = bundle.iter().map(end).collect();
        ranks.sort_unstable();
        ranks.dedup();
        ranks[other_host % ranks.len()]
    };
    let sender = leader(|transfer| transfer.send.rank, host(bundle[0].receive.rank));
    let receiver = leader(|transfer| transfer.receive.rank, host(bundle[0].send.rank));
    let element = current.schedule.buffer(bundle[0].from.buffer).element;
    let len = bundle.iter().map(|transfer| transfer.from.len()).sum();
    let [outgoing, incoming] = [sender, receiver].map(|rank| rerouting.schedule.allocate(rank, "joined", element, len));
    let mut filled = 0;
    let mut next_place = |transfer: &Transfer| {
        filled += transfer.from.len();
        filled - transfer.from.len()..filled
    };
    let places: Vec<_> = bundle.iter().map(|&transfer| (transfer, next_place(&transfer))).collect();

    // The leaders' new operations use only their new scratch, so all that matters is their order among themselves.
    for (transfer, within) in places.iter().cloned() {
        let own = Place::InsteadOf(transfer.send);
        let gathered_at = if transfer.send.rank == sender { own } else { Place::End(sender) };
        rerouting.carry((own, transfer.from), (gathered_at, outgoing.slice(within)), transfer);
    }
    rerouting.carry((Place::End(sender), outgoing), (Place::Start(receiver), incoming), bundle[0]);
    for (transfer, within) in places {
        let target = (Place::InsteadOf(transfer.receive), transfer.to);
        rerouting.carry((Place::Start(receiver), incoming.slice(within)), target, transfer);
    }
}
