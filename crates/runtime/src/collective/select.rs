//! Picks an algorithm and a segment size from the costs that the library's files state.
//!
//! Nothing here may depend on the rank, or on an argument that ranks may give differently.

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Collective, Slot};
use goalc_schedule::lang::{Instance, Template, library};
use goalc_schedule::model::Link;
use serde::{Deserialize, Serialize};

use super::call::Key;
use super::tuning::Tuning;
use crate::Communicator;

/// Segments that one rank may have to handle in a call, which bounds the size of its plan.
const MAX_SEGMENTS: f64 = 16_384.0;

/// The share of bandwidth that is lost with many partners, as flows meet at ports. A ring or a chain loses none.
const COLLISIONS: f64 = 0.2;
/// Bytes in a block from which a copy by the kernel repays its system call.
const SINGLE_COPY_WINS: u64 = 32 << 10;

/// A way to run a collective.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Choice {
    /// The schedule's name, such as `allreduce/ring`.
    pub algorithm: String,
    /// The bytes into which its messages are cut, if they are.
    pub segment: Option<u64>,
    /// Whether the MPI library's own collective is known to be faster.
    #[serde(default)]
    pub mpi_is_faster: bool,
}

impl Choice {
    pub(super) fn new(algorithm: &str, segment: Option<u64>) -> Self {
        Self { algorithm: algorithm.to_owned(), segment, mpi_is_faster: false }
    }
}

/// The parameters that library and users' schedules take.
pub(super) fn instance(communicator: &Communicator, key: &Key) -> Instance {
    let (shape, [counts, received]) = (&key.shape, &key.counts);
    let instance =
        Instance::new().hosts(communicator.hosts().clone()).offer("T", shape.element).offer("op", shape.op.clone());
    let instance = instance.offer("n", key.count(communicator.rank(), communicator.size())).offer("root", shape.root);
    match (counts.is_empty(), received.is_empty()) {
        (true, _) => instance,
        (false, true) => instance.offer("counts", &counts[..]),
        (false, false) => instance.offer("send_counts", &counts[..]).offer("recv_counts", &received[..]),
    }
}

/// The bytes in MPI's count.
fn count_bytes(communicator: &Communicator, key: &Key) -> u64 {
    (key.count(communicator.rank(), communicator.size()) * key.shape.element.size()) as u64
}

/// What the tuning says of this call, if it names one of the candidates.
pub(super) fn measured(
    communicator: &Communicator,
    tuning: &Tuning,
    key: &Key,
    candidates: &[Choice],
) -> Option<Choice> {
    let is_usable = |choice: &&Choice| candidates.iter().any(|candidate| candidate.algorithm == choice.algorithm);
    tuning
        .nearest(communicator.hosts(), key.shape.collective, count_bytes(communicator, key))
        .filter(is_usable)
        .cloned()
}

pub(super) fn choose(communicator: &Communicator, tuning: &Tuning, key: &Key) -> Result<Choice> {
    let mut candidates = candidates(communicator, key)?;
    let bytes = count_bytes(communicator, key);
    let measured = measured(communicator, tuning, key, &candidates);
    // Where every rank both sends and receives, each makes two copies through a ring, and MPI has the kernel make one.
    let is_exchange = matches!(key.shape.collective, Collective::Allgather | Collective::Alltoall);
    let mpi_is_faster = is_exchange && communicator.hosts().num_hosts() == 1 && bytes >= SINGLE_COPY_WINS;
    Ok(measured.unwrap_or_else(|| Choice { mpi_is_faster, ..candidates.swap_remove(0) }))
}

pub(super) fn candidates(communicator: &Communicator, key: &Key) -> Result<Vec<Choice>> {
    key.validate(communicator)?;
    let folder = format!("{}{}/", key.shape.collective, if key.counts[0].is_empty() { "" } else { "v" });
    let (hosts, instance) = (communicator.hosts(), instance(communicator, key));
    let has_levels = (2..hosts.num_ranks()).contains(&hosts.num_hosts());
    let mut timed = Vec::new();
    for (name, _) in
        library().filter(|(name, _)| name.starts_with(&folder) && (has_levels || !name.contains("two_level")))
    {
        let stated = Template::from_library(name)?
            .constants(&instance, ["rounds", "messages", "volume", "chain", "reduced", "partners", "rank_order"])?;
        let [rounds, messages, volume, chain, reduced, partners, rank_order] =
            stated.map(|value| value.map(|value| value as f64));
        if !key.shape.commutes && key.takes(Slot::Op) && rank_order.unwrap_or(0.0) == 0.0 {
            continue;
        }
        let bytes = |elements: Option<f64>| elements.unwrap_or(0.0) * key.shape.element.size() as f64;
        let reduced = if key.takes(Slot::Op) { bytes(reduced.or(volume)) } else { 0.0 };
        let (rounds, messages) = (rounds.unwrap_or(0.0), messages.unwrap_or(0.0));
        let cost = Cost {
            rounds,
            messages,
            partners: partners.unwrap_or(messages).max(1.0),
            volume: bytes(volume),
            chain: bytes(chain),
            reduced,
            is_two_level: name.contains("two_level"),
        };
        // The ranks of an alltoall with unequal counts know different costs, and so must not choose by them.
        let is_local = key.shape.collective == Collective::Alltoall && !key.counts[0].is_empty();
        let segments = if is_local {
            vec![(hosts.num_hosts() > 1).then_some(largest_eager(&communicator.machine().network))]
        } else {
            cost.segments(communicator)
        };
        timed.extend(segments.into_iter().map(|segment| {
            (if is_local { 0.0 } else { cost.time(communicator, segment) }, Choice::new(name, segment))
        }));
    }
    if timed.is_empty() {
        return Err(Error::usage(format!("the library has no schedule in `{folder}` for this call")));
    }
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok(timed.into_iter().map(|(_, choice)| choice).collect())
}

fn largest_eager(link: &Link) -> u64 {
    (link.eager_limit >> 10).max(1) << 10
}

/// What a file states, in bytes.
struct Cost {
    rounds: f64,
    messages: f64,
    partners: f64,
    volume: f64,
    chain: f64,
    reduced: f64,
    is_two_level: bool,
}

impl Cost {
    fn message_bytes(&self) -> f64 {
        (self.volume / self.messages.max(1.0)).max(self.chain / self.rounds.max(1.0))
    }

    fn segments(&self, communicator: &Communicator) -> Vec<Option<u64>> {
        let machine = communicator.machine();
        let eager = largest_eager(if communicator.hosts().num_hosts() > 1 { &machine.network } else { &machine.local });
        // Segments right at the eager limit fill a shaper's whole burst, and measure a few percent slower than half that.
        let sizes = [64 * eager.min(1 << 30), 8 * eager.min(1 << 30), eager / 2, eager / 4]
            .into_iter()
            .map(|size| size.next_multiple_of(1 << 10));
        let useful =
            sizes.filter(|&size| (size as f64) < self.message_bytes() && self.volume / (size as f64) < MAX_SEGMENTS);
        std::iter::once(None).chain(useful.map(Some)).collect()
    }

    /// Nanoseconds. A pipeline takes as long as its busiest link or processor, and what it needs to fill.
    fn time(&self, communicator: &Communicator, segment: Option<u64>) -> f64 {
        let (machine, hosts) = (communicator.machine(), communicator.hosts());
        let is_remote = hosts.num_hosts() > 1;
        let link = if is_remote { &machine.network } else { &machine.local };
        let piece = segment.map_or(self.message_bytes(), |segment| segment as f64);
        let pieces = if piece > 0.0 { self.message_bytes() / piece } else { 1.0 };
        let (handshakes, factor) = if is_remote && piece > link.eager_limit as f64 {
            (2.0, link.rendezvous_factor * link.duplex_factor)
        } else {
            (0.0, 1.0)
        };
        // The ranks of a host share its port, unless only one of them uses it.
        let sharers =
            if is_remote && !self.is_two_level { hosts.num_ranks().div_ceil(hosts.num_hosts()) as f64 } else { 1.0 };
        let collisions = if is_remote { COLLISIONS * (1.0 - 1.0 / self.partners) } else { 0.0 };
        let per_byte = link.gap_per_byte * factor * (1.0 + collisions);
        let port = sharers * (self.volume * per_byte + self.messages * pieces * link.gap);
        let reducing = self.reduced * machine.compute.reduce_per_byte;
        let processor =
            2.0 * (self.messages * pieces * link.overhead + self.volume * link.overhead_per_byte) + reducing;
        let filling =
            ((self.chain - self.volume).max(0.0) * per_byte + if is_remote { reducing } else { 0.0 }) / pieces;
        self.rounds * (link.latency * (1.0 + handshakes) + link.overhead) + port.max(processor) + filling
    }
}
