//! From parcels to a schedule: the library's or a user's text, instantiated, proved if it is a user's, and optimised.

use goalc_base::{Error, Result};
use goalc_schedule::check;
use goalc_schedule::ir::{Hosts, Schedule};
use goalc_schedule::lang::Template;
use goalc_schedule::model::Machine;
use goalc_schedule::passes::brief::{self, Groups};

use super::manifest::{Manifest, Parcel};

/// Up to so many ranks, each can afford to see all parcels, which the passes that reroute messages need.
pub const MOST_RANKS_SEEN_WHOLE: usize = 32;
/// Those passes take about this long for each message.
const REROUTING_NANOSECONDS: f64 = 50e3;
/// They can gain only if some rank sends this many times what any reads.
const LOPSIDED: f64 = 1.25;
/// The copies of scratch: enough that a stage seldom waits, or under a memory limit the fewest that overlap at all.
const COPIES: [usize; 2] = [4, 2];
/// Messages are cut into no more segments than about this on a rank.
const MOST_SEGMENTS: u64 = 1 << 14;
/// A whole schedule is only for showing and simulating, and stays uncut if it would have more segments than this.
const MOST_SEGMENTS_SHOWN: u64 = 1 << 17;

/// A rank may have as many bytes on their way as its link carries in this time, which covers a receiver that polls
/// only between other work, or else so many segments.
const WINDOW_NANOSECONDS: f64 = 4e6;
const WINDOW_SEGMENTS: u64 = 3;

/// Which schedule of the library a transfer is an instance of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Flow {
    Redistribute,
    Multiply,
    Sum,
}

impl Flow {
    /// The kernel that reads its parcels, if it has one.
    pub fn kernel(self) -> &'static str {
        if self == Self::Sum { "add" } else { "multiply" }
    }

    pub const ALL: [Self; 3] = [Self::Redistribute, Self::Multiply, Self::Sum];

    pub fn name(self) -> &'static str {
        ["redistribute", "multiply", "sum"][self as usize]
    }

    /// The order in which the library's schedule has readers take some parcels, if pacing knows it.
    pub fn groups(self, manifest: &Manifest) -> Option<Groups> {
        match self {
            Self::Sum => (manifest.stages == 1).then_some(Groups::ByDistance),
            _ => Some(Groups::BetweenKernels),
        }
    }

    fn library_name(self) -> String {
        format!("tensor/{}", self.name())
    }

    fn template(self) -> Result<Template> {
        Template::from_library(&self.library_name())
    }
}

#[derive(Clone)]
pub struct Schedules {
    users: [Option<Template>; 3],
    pub optimizes: bool,
}

impl Default for Schedules {
    fn default() -> Self {
        Self { users: Default::default(), optimizes: true }
    }
}

impl Schedules {
    /// Puts a user's schedule in the place of one of the library's, if it delivers some parcels made up to try it.
    pub fn replace(&mut self, name: &str, template: Template, hosts: &Hosts) -> Result<()> {
        let stem = name.strip_suffix(".goal").unwrap_or(name);
        let flow = Flow::ALL.into_iter().find(|flow| flow.library_name() == stem).ok_or_else(|| {
            let names = Flow::ALL.map(Flow::library_name).join(", ");
            Error::usage(format!("the engine runs no schedule `{name}`: it runs {names}"))
        })?;
        proved(flow, &template, &trial(flow, hosts.num_ranks()), hosts)?;
        self.users[flow as usize] = Some(template);
        Ok(())
    }

    pub fn is_users(&self, flow: Flow) -> bool {
        self.users[flow as usize].is_some()
    }

    /// Every rank's part, if that differs from what each gets from the library by itself. The manifest must be whole
    /// for a user's schedule.
    pub fn rewritten(
        &self,
        flow: Flow,
        manifest: &Manifest,
        hosts: &Hosts,
        machine: &Machine,
    ) -> Result<Option<Schedule>> {
        let users = self.users[flow as usize].as_ref().map(|template| proved(flow, template, manifest, hosts));
        match users.transpose()? {
            given if !self.optimizes || !repays_rerouting(manifest, hosts, machine) => Ok(given),
            Some(given) => Ok(Some(brief::reroute(&given, machine)?.unwrap_or(given))),
            None => brief::reroute(&of_library(flow, manifest, hosts, None)?, machine),
        }
    }

    /// Applies the passes that need only a rank's own part. `largest` bounds the bytes of any rank, and is alike on all.
    ///
    /// Without `groups`, the order in which messages are taken is not known, and they are not paced.
    pub fn finished(
        &self,
        part: Schedule,
        groups: Option<Groups>,
        largest: u64,
        network: Option<(&Machine, &Hosts)>,
        is_tight: bool,
    ) -> Result<Schedule> {
        let Some((Machine { network: link, .. }, hosts)) = network.filter(|_| self.optimizes) else { return Ok(part) };
        let segment = link.eager_limit.max(largest / MOST_SEGMENTS);
        let is_cut = !part.is_whole() || part.totals().bytes / segment <= MOST_SEGMENTS_SHOWN;
        let mut part = brief::overlap_and_cut(part, COPIES[usize::from(is_tight)], is_cut.then_some(segment))?;
        if let Some(groups) = groups.filter(|_| is_cut) {
            let carried = (WINDOW_NANOSECONDS + 4.0 * link.latency) / link.gap_per_byte;
            brief::pace(&mut part, hosts, (carried as u64).max(WINDOW_SEGMENTS.saturating_mul(segment)), groups);
        }
        Ok(part)
    }
}

/// The library's schedule, for all ranks or for `only` one.
pub fn of_library(flow: Flow, manifest: &Manifest, hosts: &Hosts, only: Option<usize>) -> Result<Schedule> {
    flow.template()?.instantiate(&manifest.instance(hosts, only).define("is_whole", 0))
}

/// The library's whole schedule, with the claims that say what it delivers.
pub fn with_claims(flow: Flow, manifest: &Manifest, hosts: &Hosts) -> Result<Schedule> {
    flow.template()?.instantiate(&manifest.instance(hosts, None))
}

fn proved(flow: Flow, template: &Template, manifest: &Manifest, hosts: &Hosts) -> Result<Schedule> {
    let model = of_library(flow, manifest, hosts, None)?;
    let whole = template.instantiate(&manifest.instance(hosts, None));
    let prove = |mut whole: Schedule| {
        check::delivers_as(&model, &whole)?;
        // Claims about scratch would not outlast the passes.
        whole.keep_ensures_of_results().map(|()| whole)
    };
    whole.and_then(prove).map_err(|cause| {
        Error::rejected(format!("{} cannot stand in for {}: {cause}", template.name(), flow.library_name()))
    })
}

fn repays_rerouting(manifest: &Manifest, hosts: &Hosts, machine: &Machine) -> bool {
    if !manifest.is_whole || hosts.num_hosts() == 1 || hosts.num_ranks() > MOST_RANKS_SEEN_WHOLE {
        return false;
    }
    let [sent, read] = manifest.volumes(hosts.num_ranks()).map(|all| all.into_iter().max().unwrap_or(0) as f64);
    // Ranks that share a host need a parcel to cross the network only once.
    let saved = if hosts.num_hosts() < hosts.num_ranks() { sent / 2.0 } else { sent - LOPSIDED * read };
    saved * machine.uniform().network.gap_per_byte > REROUTING_NANOSECONDS * manifest.messages() as f64
}

/// Parcels of different sizes, for one reader and for several, in two stages where there are stages.
fn trial(flow: Flow, ranks: usize) -> Manifest {
    let stages = if flow == Flow::Multiply { 2 } else { 1 };
    let parcel = |owner: usize, number: usize| {
        let fanout = if flow == Flow::Sum { 1 } else { 1 + (owner + number) % 3 };
        let readers = (1 + number..ranks).take(fanout).map(|step| (owner + step) % ranks).collect();
        Parcel {
            owner,
            stage: number % stages,
            operand: 0,
            number,
            bytes: 8 * (1 + owner + 2 * number) as u64,
            entries: 0,
            readers,
        }
    };
    let parcels = (0..ranks).flat_map(|owner| (0..3).map(move |number| parcel(owner, number)));
    Manifest { stages, ..Manifest::new(parcels.collect(), true) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_of_a_forecast_is_near_the_simulated_time() {
        let (ranks, machine) = (24, Machine::default());
        for (stages, bytes, nanoseconds) in [(1, 100, 0.0), (1, 1 << 20, 1e6), (4, 1 << 16, 3e6), (4, 1 << 20, 1e6)] {
            let parcel = |number: usize| {
                let (owner, stage) = (number % ranks, number / ranks);
                let readers = (0..ranks).filter(|&reader| reader != owner).collect();
                Parcel { owner, stage, operand: 0, number, bytes, entries: 0, readers }
            };
            let manifest = Manifest::new((0..stages * ranks).map(parcel).collect(), true);
            let manifest = Manifest { stages, nanoseconds, ..manifest };
            let hosts = Hosts::blocks(ranks, 1);
            let whole = of_library(Flow::Multiply, &manifest, &hosts, None).unwrap();
            let whole = Schedules::default()
                .finished(whole, Flow::Multiply.groups(&manifest), 0, Some((&machine, &hosts)), false)
                .unwrap();
            let simulated = goalc_schedule::model::simulate(&whole, &machine).unwrap().finish() as f64;
            let ratio = manifest.bound(ranks, &machine.network) / simulated;
            assert!((0.75..1.1).contains(&ratio), "{ratio} in {stages} stages of {bytes} bytes");
        }
    }

    #[test]
    fn paced_schedules_finish_and_deliver_whatever_their_parcels() {
        let mut machine = Machine::default();
        (machine.network.gap_per_byte, machine.network.eager_limit) = (1e4, 1 << 10);
        for seed in 0..90_u64 {
            let draw = |what: (u8, usize), limit: usize| goalc_base::digest(&(seed, what)) as usize % limit;
            let (flow, ranks) = (Flow::ALL[seed as usize % 3], 4 + draw((0, 0), 6));
            let (hosts, stages) = (Hosts::blocks(ranks, 1 + draw((1, 0), 2)), if flow == Flow::Sum { 1 } else { 6 });
            let parcel = |number: usize| {
                let (owner, first) = (draw((2, number), ranks), 1 + draw((3, number), ranks - 1));
                let fanout = if flow == Flow::Sum { 1 } else { 1 + draw((4, number), 3) };
                let readers = (first..ranks).take(fanout).map(|step| (owner + step) % ranks).collect();
                let (stage, bytes) = (draw((5, number), stages), 1 + draw((6, number), 5000) as u64);
                Parcel { owner, stage, operand: 0, number, bytes, entries: 0, readers }
            };
            let manifest = Manifest { stages, ..Manifest::new((0..8 * ranks).map(parcel).collect(), true) };
            let model = of_library(flow, &manifest, &hosts, None).unwrap();
            let finished = |groups| {
                Schedules::default()
                    .finished(model.clone(), groups, 0, Some((&machine, &hosts)), seed % 2 == 0)
                    .unwrap()
            };
            let paced = finished(flow.groups(&manifest));
            check::delivers_as(&model, &paced).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert!(paced.totals().messages > finished(None).totals().messages, "seed {seed} is not paced");
        }
    }

    /// SUMMA on 128 by 128 ranks. A rank knows only its own parcels.
    #[test]
    fn a_part_for_16384_ranks_has_only_its_own_operations() {
        let (side, rank) = (128, 5000);
        let lines = [
            Vec::from_iter(rank / side * side..(rank / side + 1) * side),
            (rank % side..side * side).step_by(side).collect(),
        ];
        let parcels = lines.iter().enumerate().flat_map(|(operand, line)| {
            line.iter().enumerate().map(move |(place, &owner)| {
                let readers = line.iter().copied().filter(|&reader| reader != owner).collect();
                Parcel { owner, stage: place / 8, operand, number: 0, bytes: 1 << 20, entries: 0, readers }
            })
        });
        let manifest = Manifest { stages: side / 8, ..Manifest::new(parcels.collect(), false) };
        let part = of_library(Flow::Multiply, &manifest, &Hosts::blocks(side * side, 1), Some(rank)).unwrap();
        assert_eq!(part.num_operations(), 4 * 127 + 16);
    }
}
