//! Measures the machine by timing small schedules on a few ranks for each kind of link.

use std::thread;
use std::time::{Duration, Instant};

use goalc_base::Result;
use goalc_schedule::ir::{Builder, ElementType, ReduceOp, Role};
use goalc_schedule::model::{Compute, Link, Machine};

use super::barrier::barrier;
use crate::communicator::Communicator;
use crate::execute::bind::Bind;
use crate::plan::Plan;

/// Probes count in words of this many bytes.
const WORD: u64 = 8;
const KIB: u64 = 1 << 10;
/// No eager limit above this is looked for.
const LARGEST_EAGER: u64 = 1024 * KIB;
/// A stream grows until it takes this many nanoseconds, or has this many bytes.
const STREAM: (f64, u64) = (40e6, 16 << 20);
const REPEATS: usize = 5;
const LARGEST_RING: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    /// Messages go one way.
    Send,
    /// The same, and a signal comes back when all have arrived.
    Stream,
    /// Each message is returned before the next leaves.
    PingPong,
    /// All ranks pass on what they got in the step before.
    Ring,
    Copy,
    Reduce,
}

impl Communicator {
    /// Measures local work, a link within a host and a link between hosts. All ranks must call this, and get the same.
    ///
    /// A kind of link that the ranks do not have keeps its default.
    pub fn calibrate(&self) -> Result<Machine> {
        let (hosts, barrier) = (self.hosts(), &barrier(self)?);
        let members = hosts.members();
        let among =
            |ranks: &[u32]| Probe { world: self, barrier, ranks: ranks.iter().map(|&rank| rank as usize).collect() };
        let mut machine = Machine::default().placed(hosts);
        machine.compute = among(&[0, 0]).compute()?;
        if let Some(ranks) = members.iter().find(|ranks| ranks.len() > 1) {
            machine.local = among(&ranks[..2]).link_of_rings()?;
            // The processors move the bytes themselves, and nothing shapes the traffic.
            machine.local.overhead_per_byte = machine.local.gap_per_byte;
            machine.local.gap = 0.0;
            machine.local.burst = 0;
        }
        let leaders: Vec<_> = members.iter().take(LARGEST_RING).map(|ranks| ranks[0]).collect();
        if leaders.len() > 1 {
            machine.network = among(&leaders[..2]).link()?;
            machine.network.duplex_factor = among(&leaders).duplex_factor(&machine.network)?;
        }
        Ok(machine)
    }
}

struct Probe<'a> {
    world: &'a Communicator,
    barrier: &'a Plan,
    /// Two, except for a ring. The first is timed.
    ranks: Vec<usize>,
}

impl Probe<'_> {
    fn plan(&self, pattern: Pattern, count: u64, bytes: u64) -> Result<Plan> {
        let (a, b, words) = (self.ranks[0], self.ranks[1], bytes / WORD);
        let mut builder = Builder::for_rank(self.world.rank(), self.world.size());
        let length = |rank| if self.ranks.contains(&rank) { count * words } else { 0 };
        let src = builder.buffer("src", Role::In, ElementType::F64, length);
        let dst = builder.buffer("dst", Role::InOut, ElementType::F64, length);
        let (mut arrivals, mut returned) = (Vec::new(), None);
        for range in (0..count).map(|i| i * words..(i + 1) * words) {
            let (from, to) = (src.region(range.clone()), dst.region(range));
            if pattern == Pattern::Copy {
                builder.copy(a, from, to);
            } else if pattern == Pattern::Reduce {
                builder.reduce(a, ReduceOp::Sum, to, from, to);
            } else if pattern == Pattern::Ring {
                for (&rank, &next) in self.ranks.iter().zip(self.ranks.iter().cycle().skip(1)) {
                    builder.send(rank, returned.unwrap_or(from), next, 0);
                    builder.recv(next, to, rank, 0);
                }
                returned = Some(to);
            } else {
                builder.send(a, returned.unwrap_or(from), b, 0);
                arrivals.push(builder.recv(b, to, a, 0));
            }
            if pattern == Pattern::PingPong {
                builder.send(b, to, a, 0);
                builder.recv(a, *returned.insert(to), b, 0);
            }
        }
        if pattern == Pattern::Stream {
            let signal = builder.signal(b, a, 0);
            arrivals.into_iter().for_each(|arrival| builder.requires(signal, arrival));
            builder.await_signal(a, b, 0);
        }
        self.world.trust(builder.finish()?)
    }

    /// The nanoseconds that a pattern takes, least first, after the first two ranks have slept for their pauses.
    fn times(&self, pattern: Pattern, count: u64, bytes: u64, pauses: [Duration; 2]) -> Result<[f64; REPEATS]> {
        let plan = self.plan(pattern, count, bytes)?;
        let src = vec![1.0; plan.length("src").unwrap_or(0)];
        let mut dst = src.clone();
        let pause = self.ranks.iter().zip(pauses).find(|(rank, _)| **rank == self.world.rank()).map(|entry| entry.1);
        let mut times = [0.0; REPEATS];
        for time in &mut times {
            self.barrier.run([])?;
            thread::sleep(pause.unwrap_or_default());
            let started = Instant::now();
            plan.run([Bind::input("src", &src), Bind::output("dst", &mut dst)])?;
            *time = started.elapsed().as_nanos() as f64;
        }
        times.sort_by(f64::total_cmp);
        self.world.decide_on_root(Ok(times), |all| Ok(vec![all[self.ranks[0]]; all.len()]))
    }

    fn time(&self, pattern: Pattern, count: u64, bytes: u64, pauses: [Duration; 2]) -> Result<f64> {
        Ok(self.times(pattern, count, bytes, pauses)?[0])
    }

    /// Whether a handshake gets stuck behind data is chance, so this takes the median.
    fn duplex_factor(&self, link: &Link) -> Result<f64> {
        let (steps, bytes) = (12, (4 * link.eager_limit).max(256 * KIB));
        let step = self.times(Pattern::Ring, steps, bytes, Default::default())?[REPEATS / 2] / steps as f64;
        Ok(((step - 3.0 * link.latency) / (link.rendezvous_factor * link.gap_per_byte * bytes as f64)).max(1.0))
    }

    fn each(&self, pattern: Pattern, count: u64, bytes: u64) -> Result<f64> {
        Ok(self.time(pattern, count, bytes, Default::default())? / count as f64)
    }

    fn compute(&self) -> Result<Compute> {
        let per_byte = |pattern| Ok::<_, goalc_base::Error>(self.each(pattern, 4, 1024 * KIB)? / (1024 * KIB) as f64);
        let mut compute = Machine::default().compute;
        compute.operation = self.each(Pattern::Reduce, 1000, WORD)?;
        compute.copy_per_byte = per_byte(Pattern::Copy)?;
        compute.reduce_per_byte = per_byte(Pattern::Reduce)?;
        Ok(compute)
    }

    fn link(&self) -> Result<Link> {
        let one_way = self.each(Pattern::PingPong, 50, WORD)? / 2.0;
        let gap = ((self.time(Pattern::Stream, 200, WORD, Default::default())? - 2.0 * one_way) / 200.0).max(0.0);
        let overhead = self.each(Pattern::Send, 16, WORD)?.min(one_way / 2.0);
        let eager_limit = self.eager_limit(one_way)?;
        let segment = eager_limit.max(KIB);

        let mut count = 8;
        while 2 * count * segment <= STREAM.1 && self.each(Pattern::Stream, count, segment)? * (count as f64) < STREAM.0
        {
            count *= 2;
        }
        // After a rest, a shaper passes its burst at once. Only the difference of two streams shows its rate.
        let rested =
            |count, bytes| self.time(Pattern::Stream, count, bytes, [Duration::from_millis(10), Duration::ZERO]);
        let (short, long) = (rested(count / 2, segment)?, rested(count, segment)?);
        let mean = long / count as f64;
        let per_segment = (2.0 * (long - short) / count as f64).clamp(0.8 * mean, 1.5 * mean);
        let gap = gap.min(per_segment / 2.0);
        let gap_per_byte = (per_segment - gap) / segment as f64;
        let ahead = count as f64 * per_segment + 2.0 * one_way - long;
        let whole = rested(1, count * segment)?;
        let mut link = Machine::default().network;
        link.latency = one_way - 2.0 * overhead;
        link.overhead = overhead;
        link.overhead_per_byte =
            ((self.each(Pattern::Send, 1, segment)? - overhead) / segment as f64).clamp(0.0, gap_per_byte);
        link.gap = gap;
        link.gap_per_byte = gap_per_byte;
        link.eager_limit = eager_limit;
        link.rendezvous_factor = (whole / long).max(0.1);
        link.duplex_factor = 1.0;
        link.burst = (ahead / gap_per_byte) as u64;
        Ok(link)
    }

    /// A link within a host as its rings are. A single copy replaces them only where it turns out to be faster.
    fn link_of_rings(&self) -> Result<Link> {
        self.world.scheduler().switch_single_copy(false);
        let link = self.link();
        self.world.scheduler().switch_single_copy(true);
        link
    }

    /// The largest send, in whole KiB, that finishes while its receiver sleeps.
    fn eager_limit(&self, one_way: f64) -> Result<u64> {
        let nap = Duration::from_millis(8) + Duration::from_nanos(20 * one_way as u64);
        let is_eager = |bytes| {
            Ok::<_, goalc_base::Error>(
                self.time(Pattern::Send, 1, bytes, [Duration::ZERO, nap])? < nap.as_nanos() as f64 / 2.0,
            )
        };
        let (mut eager, mut waiting) = (0, KIB);
        while waiting <= LARGEST_EAGER && is_eager(waiting)? {
            (eager, waiting) = (waiting, 2 * waiting);
        }
        while eager < LARGEST_EAGER && waiting - eager > (eager / 8).max(KIB) {
            let middle = (eager + waiting) / 2;
            *(if is_eager(middle)? { &mut eager } else { &mut waiting }) = middle;
        }
        Ok(eager)
    }
}
