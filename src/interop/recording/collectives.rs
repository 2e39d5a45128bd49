//! Chooses and expands the algorithm of each collective in a recording.

use std::rc::Rc;

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Collective, ElementType, Hosts, Schedule};
use goalc_schedule::lang::{Instance, Template, library};
use goalc_schedule::model::{Machine, simulate};
use goalc_schedule::passes::cut;
use hashbrown::HashMap;

use super::format::Call;
use crate::interop::to_classic;

/// The most segments of an average rank: while algorithms are compared, and in the end, as in the preload.
const SEGMENTS_TO_COMPARE: u64 = 256;
const MOST_SEGMENTS: u64 = 1 << 14;
/// In bytes, for a machine on which no message is eager.
const SMALLEST_SEGMENT: u64 = 4 << 10;

pub struct Expander<'a> {
    /// Without a topology, which only the whole job's ranks fit.
    machine: Machine,
    hosts: Hosts,
    algorithms: &'a [Template],
    expanded: HashMap<(Call, Hosts), Rc<Schedule>>,
}

impl<'a> Expander<'a> {
    pub fn new(machine: &Machine, ranks: usize, algorithms: &'a [Template]) -> Self {
        Self { machine: machine.uniform(), hosts: machine.placement(ranks), algorithms, expanded: HashMap::new() }
    }

    /// A call among some ranks, as a schedule without data on their numbers in the group. Each pair of a send and a
    /// receive has a tag of its own.
    pub fn expand(&mut self, call: &Call, members: &[u32]) -> Result<Rc<Schedule>> {
        let key = (call.clone(), Hosts::new(members.iter().map(|&rank| self.hosts.host(rank as usize))));
        if let Some(known) = self.expanded.get(&key) {
            return Ok(known.clone());
        }
        let machine = self.machine.placed(&key.1);
        let fastest = fastest(self.candidates(call, &key.1)?, &machine, &key.1)?;
        let no_algorithm = || Error::rejected(format!("the library has no algorithm for this {}", call.collective));
        let mut classic = to_classic(&fastest.ok_or_else(no_algorithm)?, Some(&machine))?;
        goalc_schedule::check::Matching::in_program_order(&classic)?.pin_all(&mut classic);
        Ok(self.expanded.entry(key).or_insert(Rc::new(classic)).clone())
    }

    /// The given algorithm for this collective, or else all of the library's.
    fn candidates(&self, call: &Call, hosts: &Hosts) -> Result<Vec<Schedule>> {
        let signed = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
        let instance = (Instance::new().hosts(hosts.clone()).offer("T", ElementType::U8))
            .offer("n", signed(call.bytes))
            .offer("root", i64::from(call.root));
        if call.counts.is_empty() {
            for template in self.algorithms {
                if claim_of(template, hosts)? == call.collective {
                    return Ok(vec![template.instantiate(&instance)?]);
                }
            }
        }
        let folder = format!("{}{}/", call.collective, if call.counts.is_empty() { "" } else { "v" });
        let instance = instance.offer("counts", Vec::from_iter(call.counts.iter().copied().map(signed)));
        let names = library().map(|(name, _)| name).filter(|name| name.starts_with(&folder));
        // Some have too many operations on many ranks, and the others then do.
        let expanded: Vec<_> = names.map(|name| Template::from_library(name)?.instantiate(&instance)).collect();
        let first_error = expanded.iter().all(Result::is_err).then(|| expanded.first()?.clone().err()).flatten();
        first_error.map_or_else(|| Ok(expanded.into_iter().flatten().collect()), Err)
    }
}

/// The candidate that simulates fastest, with its messages cut as the preload would if that gains.
///
/// A program may have thousands of sizes, so only the winner is cut finely.
fn fastest(candidates: Vec<Schedule>, machine: &Machine, hosts: &Hosts) -> Result<Option<Schedule>> {
    let link = if hosts.num_hosts() > 1 { &machine.network } else { &machine.local };
    let in_segments = |mut schedule: Schedule, most: u64| {
        let each_rank = schedule.totals().bytes / hosts.num_ranks() as u64;
        cut(&mut schedule, (link.eager_limit / 2).max(each_rank / most).max(SMALLEST_SEGMENT)).map(|()| schedule)
    };
    let mut timed = Vec::new();
    for candidate in candidates {
        let whole = simulate(&candidate, machine)?.finish();
        let pipelined = simulate(&in_segments(candidate.clone(), SEGMENTS_TO_COMPARE)?, machine)?.finish();
        timed.push((whole.min(pipelined), pipelined < whole, candidate));
    }
    match timed.into_iter().min_by_key(|&(time, ..)| time) {
        Some((_, true, winner)) => in_segments(winner, MOST_SEGMENTS).map(Some),
        other => Ok(other.map(|(.., winner)| winner)),
    }
}

fn claim_of(template: &Template, hosts: &Hosts) -> Result<Collective> {
    let part = template.instantiate(&Instance::new().hosts(hosts.clone()).only_rank(0))?;
    part.implements()
        .ok_or_else(|| Error::usage(format!("{} does not say which collective it implements", template.name())))
}
