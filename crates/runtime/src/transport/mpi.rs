//! Ranks as MPI processes. This, `mpi_domain` and `mpi_finalize` are the only modules of the library that call MPI.
//!
//! Ranks on one host exchange through rings in a shared segment if all of them can attach it, and otherwise by MPI's
//! messages. Calls go to `PMPI_`, so that a profiler counts only the program's own.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::ptr;

use goalc_base::{Error, Result};
use goalc_schedule::ir::Hosts;
use mpi::ffi::*;

use super::mpi_domain::{CONTROL_TAGS, TagBlock, result_of};
use super::mpi_finalize::abort_job;
use super::ring::ring_bytes;
use super::shared_segment::{SegmentName, SharedSegment};
use super::{ControlMessage, Direction, Token, Transfer, Transport};
use crate::memory::Span;

/// Control messages take this many control tags in turns, so that those of one exchange are never taken for the next one's.
const EXCHANGE_TAGS: u32 = 2;
/// The control tag of the barrier that ends an exchange.
const BARRIER_TAG: u32 = EXCHANGE_TAGS;
const _: () = assert!(BARRIER_TAG < CONTROL_TAGS);
/// Waits that may end without a call to MPI, within one tick of the clock. A probe costs as much as a small collective.
const WAITS_PER_PROBE: u32 = 64;

pub struct Mpi {
    /// That of the domain.
    communicator: MPI_Comm,
    rank: u32,
    /// For each rank of the group.
    addresses: Vec<Address>,
    /// The group's rank for each of its ranks in the domain.
    group_ranks: HashMap<c_int, usize>,
    id_space: u32,
    is_synchronous: bool,
    host_rings: Option<HostRings>,
    requests: Vec<MPI_Request>,
    tokens: Vec<Token>,
    finished: Vec<c_int>,
    exchange: Exchange,
    waits_since_probe: u32,
    tick_of_probe: (libc::time_t, libc::c_long),
    tags: TagBlock,
}

/// Where a rank of the group receives.
#[derive(Clone, Copy)]
struct Address {
    domain_rank: c_int,
    tag_block: u32,
}

/// A ring for each ordered pair of the group's ranks on this host.
struct HostRings {
    /// In ascending order.
    members: Vec<u32>,
    segment: SharedSegment,
}

#[derive(Default)]
struct Exchange {
    number: u32,
    outgoing: Vec<ControlMessage>,
    /// The sends of the messages at first, and then the two messages of the barrier's current round.
    pending: Vec<MPI_Request>,
    barrier_rounds: u32,
    incoming: Vec<ControlMessage>,
}

// SAFETY: handles are plain values. Only the progress thread moves them, and the domain made sure that MPI allows it.
unsafe impl Send for Mpi {}

/// A collective over a group, which returns every member's numbers, one member after the other.
pub type Allgather<'a> = &'a dyn Fn(&[u64]) -> Vec<u64>;

/// The ranks of a domain that a transport joins.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    /// This process's place among the members.
    pub rank: usize,
    /// Their ranks in the domain.
    pub members: &'a [usize],
    pub hosts: &'a Hosts,
    pub allgather: Allgather<'a>,
}

/// How messages are sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendMode {
    /// Through rings where that is possible, and otherwise as `Standard`.
    SharedMemory,
    /// By `MPI_Isend`.
    Standard,
    /// By `MPI_Issend`.
    Synchronous,
}

impl HostRings {
    /// Collective over the whole group. The ranks of a host get `None` together, if any of them has no segment.
    fn new(rank: usize, hosts: &Hosts, allgather: Allgather) -> Option<Self> {
        let members = hosts.members().swap_remove(hosts.host(rank));
        let leader = members[0] as usize;
        let bytes = members.len().pow(2) * ring_bytes(members.len());
        let created = (rank == leader && members.len() > 1).then(|| SharedSegment::create(bytes)).flatten();
        let names = allgather(&created.as_ref().map_or([0; 3], |(_, name)| [1, name.id as u64, name.token]));
        let segment = match (created, &names[3 * leader..][..3]) {
            (Some((segment, _)), _) => Some(segment),
            (None, &[1, id, token]) => SharedSegment::attach(SegmentName { id: id as c_int, token }, bytes),
            (None, _) => None,
        };
        let has_segment = allgather(&[segment.is_some().into()]);
        if members.iter().all(|&member| has_segment[member as usize] == 1) {
            return Some(Self { members, segment: segment? });
        }
        if rank == leader && members.len() > 1 {
            tracing::info!("the ranks on the host of rank {rank} cannot share memory, and use MPI's messages");
        }
        None
    }
}

impl Mpi {
    /// Collective over the group. `max_ids` is a power of two.
    pub fn new(tags: TagBlock, group: Group, mode: SendMode, max_ids: u32) -> Self {
        let Group { rank, members, hosts, allgather } = group;
        let address = |(&member, block)| Address { domain_rank: member as c_int, tag_block: block as u32 };
        let addresses: Vec<_> = members.iter().zip(allgather(&[tags.number.into()])).map(address).collect();
        let wants_rings = mode == SendMode::SharedMemory && hosts.num_hosts() < members.len();
        Self {
            communicator: tags.domain.communicator,
            rank: rank as u32,
            group_ranks: addresses.iter().map(|address| address.domain_rank).zip(0..).collect(),
            addresses,
            id_space: tags.domain.tags_per_block.min(max_ids),
            is_synchronous: mode == SendMode::Synchronous,
            host_rings: wants_rings.then(|| HostRings::new(rank, hosts, allgather)).flatten(),
            requests: Vec::new(),
            tokens: Vec::new(),
            finished: Vec::new(),
            exchange: Exchange::default(),
            waits_since_probe: 0,
            tick_of_probe: (0, 0),
            tags,
        }
    }

    fn own_address(&self) -> Address {
        self.addresses[self.rank as usize]
    }

    /// Receives the messages that have arrived.
    fn receive_control_messages(&mut self) {
        let (communicator, tag) = (self.communicator, self.own_address().control_tag(self.exchange.number));
        // SAFETY: each message is received into as many bytes as the probe found. No other thread receives with this tag.
        unsafe {
            let mut status: MPI_Status = std::mem::zeroed();
            while result_of!(|flag| PMPI_Iprobe(RSMPI_ANY_SOURCE, tag, communicator, flag, &mut status)) != 0 {
                let count = result_of!(|count| PMPI_Get_count(&status, RSMPI_UINT8_T, count));
                let mut bytes = vec![0_u8; count as usize];
                let (start, source) = (bytes.as_mut_ptr().cast(), status.MPI_SOURCE);
                PMPI_Recv(start, count, RSMPI_UINT8_T, source, tag, communicator, RSMPI_STATUS_IGNORE);
                self.exchange.incoming.push((self.group_ranks[&source], bytes));
            }
        }
    }

    /// Starts the next round of a dissemination barrier (Hensgen, Finkel and Manber, 1988), unless that was the last.
    fn start_barrier_round(&mut self) -> bool {
        let (rank, size) = (self.rank as usize, self.addresses.len());
        let distance = 1 << self.exchange.barrier_rounds;
        if distance >= size {
            return false;
        }
        let (to, from) = (self.addresses[(rank + distance) % size], self.addresses[(rank + size - distance) % size]);
        let (their_tag, own_tag) = (to.control_tag(BARRIER_TAG), self.own_address().control_tag(BARRIER_TAG));
        let (communicator, nothing) = (self.communicator, ptr::null_mut());
        // SAFETY: the messages are empty.
        self.exchange.pending = unsafe {
            vec![
                result_of!(|send| PMPI_Isend(nothing, 0, RSMPI_UINT8_T, to.domain_rank, their_tag, communicator, send)),
                result_of!(|recv| PMPI_Irecv(nothing, 0, RSMPI_UINT8_T, from.domain_rank, own_tag, communicator, recv)),
            ]
        };
        self.exchange.barrier_rounds += 1;
        true
    }

    /// Lets MPI advance the program's own messages, by probing for one that is never sent.
    #[cold]
    fn probe(&mut self) {
        let own = self.own_address();
        let tag = own.control_tag(BARRIER_TAG);
        // SAFETY: it only looks.
        unsafe { result_of!(|flag| PMPI_Iprobe(own.domain_rank, tag, self.communicator, flag, RSMPI_STATUS_IGNORE)) };
        self.waits_since_probe = 0;
    }
}

impl Address {
    fn control_tag(self, which: u32) -> c_int {
        (self.tag_block * CONTROL_TAGS + which) as c_int
    }
}

/// A time that changes every few milliseconds, and is cheaper to read than the exact one.
fn clock_tick() -> (libc::time_t, libc::c_long) {
    #[cfg(target_os = "linux")]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC_COARSE;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;
    // SAFETY: the call writes its one result.
    let now = unsafe { result_of!(|now| libc::clock_gettime(CLOCK, now)) };
    (now.tv_sec, now.tv_nsec)
}

impl Transport for Mpi {
    fn rings(&self, peer: u32) -> Option<[Span; 2]> {
        let HostRings { members, segment } = self.host_rings.as_ref()?;
        let own = members.binary_search(&self.rank).ok()?;
        let other = members.binary_search(&peer).ok()?;
        let bytes = ring_bytes(members.len());
        let ring = |from: usize, to: usize| segment.data().slice((to * members.len() + from) * bytes, bytes);
        Some([ring(own, other), ring(other, own)])
    }

    fn has_processes(&self) -> bool {
        true
    }

    fn id_space(&self) -> u32 {
        self.id_space
    }

    fn is_oversubscribed(&self) -> bool {
        self.tags.domain.is_oversubscribed
    }

    fn reserve(&mut self, transfers: usize) {
        self.requests.reserve(transfers);
        self.tokens.reserve(transfers);
        self.finished.reserve(transfers);
    }

    fn post(&mut self, direction: Direction, peer: u32, Transfer { token, id, data }: Transfer) {
        let (start, count) = (data.as_ptr().cast::<c_void>(), data.len() as c_int);
        let Address { domain_rank: peer, tag_block: their_block } = self.addresses[peer as usize];
        let block = if let Direction::Send = direction { their_block } else { self.tags.number };
        let tag = (block * self.tags.domain.tags_per_block + (id & (self.id_space - 1))) as c_int;
        // SAFETY: the span stays valid, and is left alone, until the request finishes or the process aborts. Lowering has
        // cut it to fit an `int`.
        self.requests.push(unsafe {
            result_of!(|request| match direction {
                Direction::Receive => PMPI_Irecv(start, count, RSMPI_UINT8_T, peer, tag, self.communicator, request),
                Direction::Send if self.is_synchronous =>
                    PMPI_Issend(start, count, RSMPI_UINT8_T, peer, tag, self.communicator, request),
                Direction::Send => PMPI_Isend(start, count, RSMPI_UINT8_T, peer, tag, self.communicator, request),
            })
        });
        self.tokens.push(token);
    }

    fn poll(&mut self, done: &mut Vec<Token>) -> Result<()> {
        let Self { requests, tokens, finished, .. } = self;
        finished.clear();
        finished.reserve(requests.len());
        // SAFETY: there is room for an index for each request, and MPI says how many it wrote. None is `MPI_UNDEFINED`.
        unsafe {
            let count = result_of!(|count| PMPI_Testsome(
                requests.len() as c_int,
                requests.as_mut_ptr(),
                count,
                finished.as_mut_ptr(),
                RSMPI_STATUSES_IGNORE
            ));
            finished.set_len(count.max(0) as usize);
        }
        finished.sort_unstable();
        for &position in finished.iter().rev() {
            requests.swap_remove(position as usize);
            done.push(tokens.swap_remove(position as usize));
        }
        Ok(())
    }

    /// The host's own messages move only while MPI is being called.
    fn on_stall(&mut self) -> Result<()> {
        if self.requests.is_empty() {
            self.probe();
        }
        Ok(())
    }

    fn count_wait(&mut self) -> bool {
        let tick = clock_tick();
        self.waits_since_probe += 1;
        std::mem::replace(&mut self.tick_of_probe, tick) != tick || self.waits_since_probe >= WAITS_PER_PROBE
    }

    fn has_exited(&self, _: u32) -> bool {
        false
    }

    fn start_exchange(&mut self, messages: Vec<ControlMessage>) {
        let Self { exchange, communicator, addresses, .. } = self;
        *exchange =
            Exchange { number: (exchange.number + 1) % EXCHANGE_TAGS, outgoing: messages, ..Exchange::default() };
        for (to, bytes) in &exchange.outgoing {
            let (count, address) = (bytes.len() as c_int, addresses[*to]);
            let (to, tag) = (address.domain_rank, address.control_tag(exchange.number));
            // SAFETY: the message is kept until the exchange is over, and its length was checked.
            exchange.pending.push(unsafe {
                result_of!(|request| PMPI_Issend(
                    bytes.as_ptr().cast(),
                    count,
                    RSMPI_UINT8_T,
                    to,
                    tag,
                    *communicator,
                    request
                ))
            });
        }
    }

    /// A rank enters the barrier once all its messages have been taken, so when the barrier ends none is on its way.
    fn poll_exchange(&mut self) -> Result<Option<Vec<ControlMessage>>> {
        self.receive_control_messages();
        loop {
            let (count, requests) = (self.exchange.pending.len() as c_int, self.exchange.pending.as_mut_ptr());
            // SAFETY: there are that many requests, each live or null.
            if unsafe { result_of!(|flag| PMPI_Testall(count, requests, flag, RSMPI_STATUSES_IGNORE)) } == 0 {
                return Ok(None);
            }
            if !self.start_barrier_round() {
                self.exchange.outgoing = Vec::new();
                return Ok(Some(std::mem::take(&mut self.exchange.incoming)));
            }
        }
    }

    /// Requests in flight point into the host's buffers and cannot be taken back, so there is no returning.
    fn fail(&mut self, error: Error, add_waiting: &dyn Fn(Error) -> Error) -> Error {
        abort_job(&add_waiting(error))
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        if std::thread::panicking() {
            abort_job(&Error::failed(format!("rank {} panicked", self.rank)));
        }
    }
}
