//! Predicts the time of a library schedule from the constants at the top of its file, without expanding it.
//!
//! The model is LogGP (Alexandrov, Ionescu, Schauser and Scheiman, 1995), applied to a pipeline of segments: a latency for
//! each round, the time of the busiest port or processor, and the time that the pipeline takes to fill. `docs/library.md`
//! defines the constants.

use std::sync::{LazyLock, OnceLock};

use goalc_base::Result;
use goalc_schedule::ir::Slot;
use goalc_schedule::lang::{Instance, Template, library};
use goalc_schedule::model::Link;

use super::choice::SMALLEST_SEGMENT;
use super::key::Key;
use crate::communicator::Communicator;

/// Segments that one rank may have to handle in a call, which bounds the size of its plan.
const MAX_SEGMENTS: f64 = 16_384.0;
/// Bytes above which an eager limit counts as none. Lowering cuts messages to this size anyway.
const LARGEST_EAGER_LIMIT: u64 = 1 << 30;
/// The share of bandwidth that is lost with many partners, as flows meet at ports. A ring or a chain loses none.
const CONTENTION_LOSS: f64 = 0.2;
/// The latencies that a rendezvous adds to a message: a request and its answer.
const RENDEZVOUS_LATENCIES: f64 = 2.0;

/// Whether the library's schedule at this position states `levels = 2`: only one rank of each host uses the network.
///
/// Such a file's other constants take time in proportion to the ranks, so this asks on one rank, and once in a process.
pub fn is_hierarchical(position: usize, template: &Template) -> Result<bool> {
    static KNOWN: LazyLock<Vec<OnceLock<Result<bool>>>> =
        LazyLock::new(|| library().map(|_| OnceLock::new()).collect());
    let ask = || template.constants(&Instance::new().ranks(1), ["levels"]).map(|[levels]| levels > Some(1));
    KNOWN[position].get_or_init(ask).clone()
}

/// The largest segment that needs no rendezvous, in whole multiples of the smallest.
pub fn largest_eager_segment(link: &Link) -> u64 {
    (link.eager_limit / SMALLEST_SEGMENT).max(1) * SMALLEST_SEGMENT
}

/// What a file states for one call.
pub struct StatedCost {
    rounds: f64,
    messages: f64,
    partners: f64,
    volume_bytes: f64,
    chain_bytes: f64,
    reduced_bytes: f64,
    is_hierarchical: bool,
    pub keeps_rank_order: bool,
}

impl StatedCost {
    pub fn read(template: &Template, instance: &Instance, key: &Key, is_hierarchical: bool) -> Result<Self> {
        let names = ["rounds", "messages", "volume", "chain", "reduced", "partners", "rank_order"];
        let [rounds, messages, volume, chain, reduced, partners, rank_order] = template.constants(instance, names)?;
        let number = |constant: Option<i64>| constant.unwrap_or(0) as f64;
        let bytes = |elements: Option<i64>| number(elements) * key.shape.element.size() as f64;
        Ok(Self {
            rounds: number(rounds),
            messages: number(messages),
            partners: number(partners.or(messages)).max(1.0),
            volume_bytes: bytes(volume),
            chain_bytes: bytes(chain),
            reduced_bytes: if key.takes(Slot::Op) { bytes(reduced.or(volume)) } else { 0.0 },
            is_hierarchical,
            keeps_rank_order: rank_order.is_some_and(|flag| flag != 0),
        })
    }

    /// The size of a typical message, before it is cut.
    fn message_bytes(&self) -> f64 {
        (self.volume_bytes / self.messages.max(1.0)).max(self.chain_bytes / self.rounds.max(1.0))
    }

    /// The segment sizes worth comparing: none, two above the eager limit and two below.
    pub fn segments(&self, communicator: &Communicator) -> Vec<Option<u64>> {
        let eager = largest_eager_segment(slowest_link(communicator));
        let bounded = eager.min(LARGEST_EAGER_LIMIT);
        // Segments right at the eager limit fill a shaper's whole burst, and measure a few percent slower than half that.
        let sizes =
            [64 * bounded, 8 * bounded, eager / 2, eager / 4].map(|size| size.next_multiple_of(SMALLEST_SEGMENT));
        let is_useful =
            |&size: &u64| (size as f64) < self.message_bytes() && self.volume_bytes / (size as f64) < MAX_SEGMENTS;
        std::iter::once(None).chain(sizes.into_iter().filter(is_useful).map(Some)).collect()
    }

    /// In nanoseconds.
    pub fn time(&self, communicator: &Communicator, segment: Option<u64>) -> f64 {
        let hosts = communicator.hosts();
        let link = slowest_link(communicator);
        let uses_network = hosts.num_hosts() > 1;
        let segment_bytes = segment.map_or(self.message_bytes(), |segment| segment as f64);
        let segments_per_message = if segment_bytes > 0.0 { self.message_bytes() / segment_bytes } else { 1.0 };
        let segments = self.messages * segments_per_message;

        let needs_rendezvous = uses_network && segment_bytes > link.eager_limit as f64;
        let latencies = if needs_rendezvous { 1.0 + RENDEZVOUS_LATENCIES } else { 1.0 };
        let slowdown = if needs_rendezvous { link.rendezvous_factor * link.duplex_factor } else { 1.0 };
        let contention = if uses_network { CONTENTION_LOSS * (1.0 - 1.0 / self.partners) } else { 0.0 };
        let per_byte = link.gap_per_byte * slowdown * (1.0 + contention);

        // The ranks of a host share its port, unless only one of them uses it.
        let shares_port = uses_network && !self.is_hierarchical;
        let ranks_per_port = if shares_port { hosts.num_ranks().div_ceil(hosts.num_hosts()) as f64 } else { 1.0 };
        let port = ranks_per_port * (self.volume_bytes * per_byte + segments * link.gap);

        // A rank both sends and receives its volume.
        let reducing = self.reduced_bytes * communicator.uniform_machine().compute.reduce_per_byte;
        let processor = 2.0 * (segments * link.overhead + self.volume_bytes * link.overhead_per_byte) + reducing;

        // What the longest path carries beyond the busiest link overlaps with it, except for the first segment.
        let beyond_busiest_link = (self.chain_bytes - self.volume_bytes).max(0.0) * per_byte;
        let filling = (beyond_busiest_link + if uses_network { reducing } else { 0.0 }) / segments_per_message;

        self.rounds * (link.latency * latencies + link.overhead) + port.max(processor) + filling
    }
}

fn slowest_link(communicator: &Communicator) -> &Link {
    let machine = communicator.uniform_machine();
    if communicator.hosts().num_hosts() > 1 { &machine.network } else { &machine.local }
}
