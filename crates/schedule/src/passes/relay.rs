//! Broadcast trees: where a rank sends the same data to several others, those that have it pass it on.
//!
//! The data crosses to each host once, and then spreads within it. The candidates are the usual shapes (Chan, Heimlich,
//! Purkayastha and van de Geijn, "Collective communication: theory, practice, and experience", 2007). Deep ones pay only
//! when they are pipelined, so each is judged with its messages cut, and so is the schedule that it would replace.
//! Between kernels they may pay only if several broadcasts are under way, so they are also tried with more scratch.

use goalc_base::Result;
use hashbrown::HashSet;

use super::current::{Current, Proposal};
use super::reroute::{Place, Rerouting, Transfer, repeated_transfers};
use super::{overlap, pipeline};
use crate::check::Flow;
use crate::ir::{Hosts, Schedule};

/// For a first estimate, the schedule is cut into about this many messages, which simulate in some milliseconds.
const MESSAGES_OF_ESTIMATE: u64 = 1 << 13;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// Only the hosts' first receivers pass the data on, to the others on their hosts.
    Flat,
    Binomial,
    Binary,
    Chain,
}

impl Shape {
    /// Where the member at a position gets the data from. The one at 0 has it first.
    fn parent(self, position: usize) -> usize {
        match self {
            Self::Flat => 0,
            Self::Binomial => position - (1 << position.ilog2()),
            Self::Binary => (position - 1) / 2,
            Self::Chain => position - 1,
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Flat => "one message to each host",
            Self::Binomial => "binomial trees",
            Self::Binary => "binary trees",
            Self::Chain => "chains",
        }
    }
}

pub(super) fn propose(current: &Current) -> Result<Option<Proposal>> {
    let groups = broadcasts(current);
    if groups.is_empty() {
        return Ok(None);
    }
    let bytes = current.schedule.totals().bytes;
    let segment = (bytes / MESSAGES_OF_ESTIMATE).max(current.machine.network.eager_limit.min(1 << 16) / 4);
    let mut time = estimate(current, &current.schedule, segment)?;
    let mut best = best_shape(current, &groups, segment, &mut time)?;
    if let Some(Proposal { schedule, summary }) = overlap::deepest(&current.schedule)?
        && let Ok(flow) = Flow::new(&schedule)
    {
        let rotated = Current::new(schedule, flow, current.machine);
        if let Some(both) = best_shape(&rotated, &broadcasts(&rotated), segment, &mut time)? {
            best = Some(Proposal { summary: format!("{}; {summary}", both.summary), ..both });
        }
    }
    let Some(Proposal { schedule, summary }) = best else { return Ok(None) };
    let (schedule, predicted) = current.improve(schedule, pipeline::propose)?;
    let (_, to_beat) = current.improve(current.schedule.clone(), pipeline::propose)?;
    Ok(Current::is_worthwhile(predicted, to_beat).then_some(Proposal { schedule, summary }))
}

/// The same with less search: each shape is judged with its messages cut at one size.
pub(super) fn propose_at(current: &Current, segment: u64) -> Result<Option<Proposal>> {
    let groups = broadcasts(current);
    if groups.is_empty() {
        return Ok(None);
    }
    best_shape(current, &groups, segment, &mut estimate(current, &current.schedule, segment)?)
}

/// The groups of transfers that take the same data to different ranks.
fn broadcasts(current: &Current) -> Vec<Vec<Transfer>> {
    let mut groups = repeated_transfers(current);
    for group in &mut groups {
        let mut receivers = HashSet::new();
        group.retain(|transfer| receivers.insert(transfer.receive.rank));
    }
    groups.retain(|group| group.len() > 1);
    groups
}

/// The rewrite with the least estimate, if that beats `time`, which it then replaces.
fn best_shape(current: &Current, groups: &[Vec<Transfer>], segment: u64, time: &mut u64) -> Result<Option<Proposal>> {
    let mut best = None;
    let messages: usize = groups.iter().map(Vec::len).sum();
    for shape in [Shape::Flat, Shape::Binomial, Shape::Binary, Shape::Chain] {
        let Some(schedule) = rewrite(current, groups, shape)? else { continue };
        let estimated = estimate(current, &schedule, segment)?;
        if Current::is_worthwhile(estimated, *time) {
            let summary = format!("{messages} messages that repeat their data become {}", shape.describe());
            (best, *time) = (Some(Proposal { schedule, summary }), estimated);
        }
    }
    Ok(best)
}

/// Its time as it is or cut at one size, whichever is less.
fn estimate(current: &Current, schedule: &Schedule, segment: u64) -> Result<u64> {
    let mut cut = schedule.clone();
    pipeline::cut(&mut cut, segment.max(pipeline::SMALLEST_SEGMENT))?;
    let whole = current.predict(schedule)?;
    Ok(if cut.num_operations() > schedule.num_operations() { whole.min(current.predict(&cut)?) } else { whole })
}

/// `None` if that shape changes nothing, or can deadlock.
fn rewrite(current: &Current, groups: &[Vec<Transfer>], shape: Shape) -> Result<Option<Schedule>> {
    let mut rerouting = Rerouting::new(current);
    let mut is_changed = false;
    for group in groups {
        let edges = tree(group, &current.hosts, shape);
        if edges.iter().all(|(parent, _)| parent.is_none()) {
            continue;
        }
        is_changed = true;
        for (parent, child) in edges {
            rerouting.remove(child.send);
            let source = match parent {
                None => (Place::InsteadOf(child.send), child.from),
                Some(parent) => (Place::InsteadOf(parent.receive), parent.to),
            };
            rerouting.carry(source, (Place::InsteadOf(child.receive), child.to), child);
        }
    }
    if is_changed { rerouting.finish(current) } else { Ok(None) }
}

/// Each transfer, with that whose receiver is to pass the data on to it, or `None` for the sender. Parents come first.
fn tree(group: &[Transfer], hosts: &Hosts, shape: Shape) -> Vec<(Option<Transfer>, Transfer)> {
    let sender = group[0].send.rank as usize;
    let host_of =
        |member: &Option<Transfer>| hosts.host(member.map_or(sender, |transfer| transfer.receive.rank as usize));
    // Counting on from the sender keeps the trees of different senders from sharing their first links.
    let mut members: Vec<Option<Transfer>> = [None].into_iter().chain(group.iter().copied().map(Some)).collect();
    members[1..].sort_by_key(|member| {
        let rank = member.map_or(sender, |transfer| transfer.receive.rank as usize);
        (host_of(member).wrapping_sub(hosts.host(sender)), rank.wrapping_sub(sender))
    });
    let by_host = members.chunk_by(|a, b| host_of(a) == host_of(b));
    let leaders: Vec<_> = by_host.clone().map(|on_host| on_host[0]).collect();
    let mut edges = Vec::new();
    for level in [&leaders[..]].into_iter().chain(by_host) {
        let children = level.iter().enumerate().skip(1);
        edges.extend(children.filter_map(|(position, child)| Some((level[shape.parent(position)], (*child)?))));
    }
    edges
}
