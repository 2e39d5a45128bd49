//! The search for the fastest design. The simulator judges each candidate, and the load of a candidate's busiest link,
//! which its time cannot be below, rules most of them out before that.
//!
//! Its limits count work and not time, so that it finds the same on every machine and rank.

use std::sync::Arc;

use goalc_base::{Error, Result};

use super::bound::{Bound, lower_bound};
use super::design::{Design, Growth, Method, largest_message, prove};
use super::forest::Forest;
use super::library::Arrangement;
use super::pairs::Pairs;
use super::request::Request;
use super::{breadth_first, packing};
use crate::check::{Flow, Report};
use crate::ir::{Collective, Schedule};
use crate::lang::{Template, library};
use crate::model::topology::Topology;
use crate::model::{Machine, simulate_matched};

/// A candidate with more messages must beat the best so far by this factor, as real messages cost more than modelled.
const WORTHWHILE: f64 = 0.995;
/// A time within this factor of what is possible needs no more search.
const CLOSE_ENOUGH: f64 = 1.015;
/// A forest whose load is within this factor of the bound is worth refining, even if a better one may follow.
const NEAR_BOUND: f64 = 1.1;
/// Bytes in the smallest piece or segment. No machine gains from smaller ones.
const SMALLEST_SEGMENT: u64 = 1 << 10;
/// From one candidate to the next, the number of segments grows by this factor.
const REFINEMENT: u32 = 4;
/// Rounds of packing. More gain little.
const MAX_ROUNDS: u64 = 30;

/// How long a search may take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Seconds, for a schedule that is written to a file.
    Thorough,
    /// A fraction of a second, while a program waits.
    Quick,
}

impl Effort {
    /// The most messages in a candidate whose messages are cut.
    fn messages(self, ranks: usize) -> u64 {
        match self {
            Self::Thorough => (2048 * ranks as u64).clamp(1 << 15, 1 << 18),
            Self::Quick => 1 << 14,
        }
    }

    /// A library schedule with more messages is simulated only as a last resort, or if it is a ring or a chain.
    fn library_messages(self) -> u64 {
        if self == Self::Thorough { 1 << 17 } else { 1 << 12 }
    }

    /// How many pairs may be looked at in packing one forest.
    fn packing_steps(self, ranks: usize) -> u64 {
        match self {
            Self::Thorough => 160 * self.messages(ranks),
            Self::Quick => 1 << 20,
        }
    }
}

/// A proved schedule for a topology, and how good it is.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Synthesis {
    /// It has the buffers of the library's schedules for the same collective.
    pub schedule: Schedule,
    /// What was proved of it.
    pub checked: Report,
    /// How it was made, in words.
    pub method: String,
    /// The nanoseconds that the simulator predicts for it.
    pub finish: u64,
    /// What no schedule can beat.
    pub bound: Bound,
}

/// Makes and proves the fastest schedule that it can find for a machine, which must have a topology.
pub fn synthesize(request: &Request, machine: &Machine) -> Result<Synthesis> {
    let (Candidate { design, schedule, finish }, bound) = Search::run(request, machine, Effort::Thorough)?;
    let checked = prove(&schedule, &design)?;
    Ok(Synthesis { schedule, checked, method: design.to_string(), finish, bound })
}

/// Finds a design that also suits requests of about this size.
pub fn search(request: &Request, machine: &Machine, effort: Effort) -> Result<Design> {
    Search::run(request, machine, effort).map(|(best, _)| best.design)
}

struct Candidate {
    design: Design,
    schedule: Schedule,
    finish: u64,
}

/// A method with what is known of it before it is simulated.
struct Prospect {
    method: Method,
    /// The nanoseconds of its busiest link.
    busiest: f64,
    /// The most segments that the limits allow.
    max_segments: u32,
}

struct Search<'a> {
    request: &'a Request,
    machine: &'a Machine,
    topology: &'a Topology,
    /// Nanoseconds.
    bound: f64,
    max_messages: u64,
    max_library_messages: u64,
    max_packing_steps: u64,
    /// The messages that may still be simulated in candidates that are cut into segments.
    messages_left: u64,
    best: Option<Candidate>,
}

impl<'a> Search<'a> {
    fn run(request: &'a Request, machine: &'a Machine, effort: Effort) -> Result<(Candidate, Bound)> {
        let topology = machine
            .topology
            .as_ref()
            .ok_or_else(|| Error::usage("synthesis needs a machine with a [topology]; `goalc convert` can make one"))?;
        let (bound, ranks) = (lower_bound(request, topology)?, topology.num_ranks());
        let mut search = Self {
            request,
            machine,
            topology,
            bound: bound.time,
            max_messages: effort.messages(ranks),
            max_library_messages: effort.library_messages(),
            max_packing_steps: effort.packing_steps(ranks),
            messages_left: 3 * effort.messages(ranks),
            best: None,
        };
        // What is likely to win goes first, so that it rules out the rest. With one link a rank, that is often a ring.
        if (0..ranks as u32).all(|rank| topology.outgoing(rank).count() == 1) {
            let prospects = search.try_library()?;
            search.try_trees()?;
            search.refine_all(prospects)?;
        } else {
            search.try_trees()?;
            let prospects = search.try_library()?;
            search.refine_all(prospects)?;
        }
        let too_large = || Error::usage(format!("{} on {ranks} ranks has too many operations", request.collective));
        Ok((search.best.ok_or_else(too_large)?, bound))
    }

    fn best_time(&self) -> f64 {
        self.best.as_ref().map_or(f64::INFINITY, |best| best.finish as f64)
    }

    fn is_done(&self) -> bool {
        self.best_time() <= CLOSE_ENOUGH * self.bound
    }

    /// Simulates a schedule, and keeps it if it takes less than `margin` times the best time. Returns its time.
    fn judge(&mut self, design: Design, schedule: Schedule, margin: f64) -> Result<f64> {
        let finish = simulate_matched(&schedule, &Flow::new(&schedule)?, self.machine).finish();
        tracing::debug!("{design}: {finish} ns");
        if (finish as f64) < margin * self.best_time() {
            self.best = Some(Candidate { design, schedule, finish });
        }
        Ok(finish as f64)
    }

    fn try_design(&mut self, method: &Method, segments: u32) -> Result<f64> {
        let design = Design { method: method.clone(), segments };
        let schedule = design.build(self.request)?;
        if segments > 1 {
            self.messages_left = self.messages_left.saturating_sub(schedule.totals().messages);
        }
        self.judge(design, schedule, WORTHWHILE)
    }

    /// Refines library schedules, each given with its time as written, the most promising first.
    fn refine_all(&mut self, mut prospects: Vec<(Prospect, f64)>) -> Result<()> {
        let promise = |(prospect, time): &(Prospect, f64)| prospect.best_case(1, *time);
        prospects.sort_by(|a, b| promise(a).total_cmp(&promise(b)));
        prospects.iter().try_for_each(|(prospect, time)| self.refine(prospect, *time))
    }

    /// Cuts a method's messages finer for as long as that may pay. `time` is what it takes with whole messages.
    fn refine(&mut self, prospect: &Prospect, mut time: f64) -> Result<()> {
        let coarser = |&segments: &u32| Some(segments / REFINEMENT).filter(|&coarser| coarser > 1);
        let finest = Some(prospect.max_segments).filter(|&finest| finest > 1);
        let mut counts: Vec<u32> = std::iter::successors(finest, coarser).collect();
        let mut segments = 1;
        while let Some(finer) = counts.pop() {
            let is_promising = prospect.best_case(segments, time) < WORTHWHILE * self.best_time();
            if !is_promising || self.is_done() || self.messages_left == 0 || time <= CLOSE_ENOUGH * prospect.busiest {
                break;
            }
            let finer_time = self.try_design(&prospect.method, finer)?;
            if finer_time > time / WORTHWHILE && segments > 1 {
                break;
            }
            (segments, time) = (finer, finer_time);
        }
        Ok(())
    }

    fn max_segments(&self, messages: u64, largest_bytes: u64) -> u32 {
        (self.max_messages / messages.max(1)).min(largest_bytes / SMALLEST_SEGMENT).max(1) as u32
    }

    /// Simulates each library schedule that could win as it is written, and returns those with their times.
    fn try_library(&mut self) -> Result<Vec<(Prospect, f64)>> {
        let ranks = self.topology.num_ranks();
        let mut arrangements = vec![
            Arc::new(Arrangement::by_wiring(self.topology)),
            Arc::new(Arrangement::unchanged(self.machine.placement(ranks))),
        ];
        arrangements.dedup();
        let folder = format!("{}/", self.request.collective);
        let mut listed = Vec::new();
        for (name, _) in library().filter(|(name, _)| name.starts_with(&folder)) {
            for arrangement in &arrangements {
                // In one order of the ranks, only the schedules for two levels depend on the hosts.
                let is_repeat =
                    !name.contains("two_level") && arrangement != &arrangements[0] && !arrangements[0].is_reordered();
                if is_repeat {
                    continue;
                }
                let instance = arrangement.instance(self.request);
                let [messages, partners] =
                    Template::from_library(name)?.constants(&instance, ["messages", "partners"])?;
                let messages = messages.unwrap_or(0) as u64 * ranks as u64;
                listed.push((name, arrangement, messages > self.max_library_messages, partners == Some(1)));
            }
        }
        listed.sort_by_key(|&(_, _, is_large, has_one_partner)| (is_large, !has_one_partner));

        let mut prospects = Vec::new();
        for (name, arrangement, is_large, has_one_partner) in listed {
            let is_latency_bound = self.best_time() > 2.0 * self.bound && self.request.bytes() < SMALLEST_SEGMENT;
            if is_large && self.best.is_some() && (self.is_done() || !has_one_partner || is_latency_bound) {
                continue;
            }
            // Only the limit on operations can refuse it.
            let Ok(schedule) = arrangement.instantiate(name, self.request) else { continue };
            let loads = self.topology.bytes_on_edges(&schedule).into_iter().zip(self.topology.edges());
            let busiest = loads.map(|(bytes, edge)| bytes / edge.rate).fold(0.0, f64::max);
            if busiest < self.best_time() {
                let method = Method::Library { name, arrangement: arrangement.clone() };
                let max_segments = self.max_segments(schedule.totals().messages, largest_message(&schedule));
                let time = self.judge(Design { method: method.clone(), segments: 1 }, schedule, 1.0)?;
                prospects.push((Prospect { method, busiest, max_segments }, time));
            }
        }
        Ok(prospects)
    }

    fn try_trees(&mut self) -> Result<()> {
        if self.topology.num_ranks() == 1 || self.request.count == 0 || self.is_done() {
            return Ok(());
        }
        let pairs = Arc::new(Pairs::new(self.topology));
        let num_pairs = pairs.all.len();
        let matched = Pairs::matched(self.topology).filter(|matched| matched.all.len() < num_pairs);
        let mut attempts = vec![(pairs.clone(), Growth::BreadthFirst)];
        attempts.extend(matched.map(|matched| (Arc::new(matched), Growth::Packed)));
        attempts.push((pairs, Growth::Packed));
        for (pairs, growth) in attempts {
            let mut forests = self.grow_forests(&pairs, growth);
            // Matched pairs that overload a link are not worth their simulations, as all pairs come next.
            if pairs.all.len() < num_pairs {
                forests.retain(|forest| self.busiest(forest) <= NEAR_BOUND * self.bound);
            }
            // The last has the least load, and the first the fewest messages.
            while let Some(forest) = forests.pop().filter(|_| !self.is_done()) {
                self.try_forest(Arc::new(forest), growth)?;
            }
        }
        Ok(())
    }

    fn try_forest(&mut self, forest: Arc<Forest>, growth: Growth) -> Result<()> {
        let busiest = self.busiest(&forest);
        let piece_bytes = self.request.bytes() / u64::from(forest.parts);
        let max_segments = self.max_segments(forest.num_messages(), piece_bytes);
        let shares_links = forest.shares_links();
        for is_paced in [true, false].into_iter().filter(|&is_paced| shares_links || !is_paced) {
            if busiest >= WORTHWHILE * self.best_time() || self.is_done() {
                break;
            }
            let method = Method::Trees { forest: forest.clone(), growth, is_paced };
            let time = self.try_design(&method, 1)?;
            // Where its load is far from the bound, packed trees will make better use of segments.
            if growth == Growth::Packed || busiest <= NEAR_BOUND * self.bound {
                self.refine(&Prospect { method, busiest, max_segments }, time)?;
            }
        }
        Ok(())
    }

    fn busiest(&self, forest: &Forest) -> f64 {
        forest.time_per_byte() * self.request.bytes() as f64
    }

    /// Forests with more and more pieces, each with less load than the one before.
    fn grow_forests(&self, pairs: &Arc<Pairs>, growth: Growth) -> Vec<Forest> {
        let (ranks, bytes) = (pairs.num_ranks() as u64, self.request.bytes());
        let mut forests: Vec<Forest> = Vec::new();
        for parts in part_counts(self.request.collective, growth, ranks as u32) {
            let least = forests.last().map_or(f64::INFINITY, |forest| self.busiest(forest));
            let is_too_fine = parts > 1 && bytes / u64::from(parts) < SMALLEST_SEGMENT;
            if self.is_done() || least <= CLOSE_ENOUGH * self.bound || is_too_fine {
                break;
            }
            let mut forest = Forest::new(pairs, self.request, parts);
            let trees = (forest.pieces.len() * forest.directions.len()) as u64;
            let rounds = (self.max_packing_steps / (trees * pairs.all.len() as u64)).min(MAX_ROUNDS);
            let is_too_large = parts > 1 && trees * ranks > self.max_messages && forest.pieces[0].target.is_none();
            match growth {
                _ if is_too_large => break,
                Growth::BreadthFirst => breadth_first::grow(&mut forest),
                Growth::Packed if rounds < 2 => break,
                Growth::Packed => packing::pack(&mut forest, self.bound / bytes as f64, rounds as u32),
            }
            if self.busiest(&forest) < least / CLOSE_ENOUGH.sqrt() {
                forests.push(forest);
            }
        }
        forests
    }
}

impl Prospect {
    /// The time with the most segments, given that with some. What a pipeline takes to fill falls at best in proportion.
    fn best_case(&self, segments: u32, time: f64) -> f64 {
        self.busiest + (time - self.busiest) * f64::from(segments) / f64::from(self.max_segments)
    }
}

/// The numbers of pieces to try for a block, or for the vector. Which number divides best depends on the rates.
fn part_counts(collective: Collective, growth: Growth, ranks: u32) -> Vec<u32> {
    match (collective, growth) {
        (Collective::Alltoall, Growth::BreadthFirst) => Vec::new(),
        (Collective::Alltoall, Growth::Packed) => vec![1, 2, 4],
        (Collective::Bcast | Collective::Reduce, Growth::BreadthFirst) => vec![1],
        (Collective::Bcast | Collective::Reduce, Growth::Packed) => vec![1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64],
        (Collective::Allreduce, _) => {
            let few = [1, 4, 16, 64].into_iter().filter(|&parts| parts < ranks);
            let most = if growth == Growth::Packed { 4 } else { 2 };
            few.chain((1..=most).map(|each| each * ranks)).collect()
        }
        (_, Growth::BreadthFirst) => vec![1, 2, 4],
        (_, Growth::Packed) => vec![1, 2, 3, 4, 6, 8, 12],
    }
}
