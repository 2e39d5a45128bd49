//! Large messages within a host, copied once by the kernel from the sender's memory to the receiver's.
//!
//! The sender puts an *offer* in a table in shared memory, and its number in the ring. The receiver reads the data with
//! `process_vm_readv`, chunk by chunk. A sender with nothing else to do claims chunks too, and writes them with
//! `process_vm_writev`, so that both processors copy. Where the system forbids that, or the memory is of a kind that it
//! cannot copy, the receiver declines the offer and the sender streams the data through the ring after all.
//!
//! A sender makes offers only for the sizes at which the receiver [has found that faster](super::route_choice).
#![allow(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Instant;

use super::route_choice::{Route, RouteChoice, Use, size_class};
use crate::memory::{Arena, Span};

/// Offers that one sender can have open to one receiver. Further messages go through the ring.
const OFFERS: usize = 15;
/// Fewer bytes pass through the ring in about the time of the system call alone.
const SMALLEST_OFFER: usize = 32 << 10;
/// The fewest bytes that are worth a system call on a second processor, and the most of one call. Large chunks keep
/// the calls few, and small ones let both ends finish together.
const CHUNK_BYTES: (usize, usize) = (16 << 10, 512 << 10);
/// What a reduction reads at a time, which stays in a second-level cache until it has been reduced.
const REDUCED_BYTES: usize = 128 << 10;
const PAGE_BYTES: usize = 4096;

/// The bytes of a [`Table`].
pub const TABLE_BYTES: usize = size_of::<Table>();

/// The part of a ring's memory that holds its writer's offers. It starts zeroed.
#[repr(C)]
struct Table {
    process: Process,
    offers: [Offer; OFFERS],
}

/// Who the sender is. In another container the same process id names another process, so it is tested first.
#[repr(C, align(64))]
struct Process {
    id: AtomicU64,
    token_address: AtomicU64,
    token: AtomicU64,
    /// A bit for each size class in which it wants offers from the other end.
    wanted: AtomicU64,
}

#[repr(C, align(64))]
struct Offer {
    state: AtomicU64,
    source: AtomicU64,
    bytes: AtomicU64,
    target: AtomicU64,
    next_chunk: AtomicU64,
    /// How many of the chunks that it claimed the sender has finished with, and whether any of them failed.
    sender_chunks: AtomicU64,
    sender_has_failed: AtomicU64,
}

// The states of an offer. The sender sets the first, and the receiver the others.
const OPEN: u64 = 1;
/// The receiver is reading, and the sender may write chunks to the target.
const SHARED: u64 = 2;
const TAKEN: u64 = 3;
const DECLINED: u64 = 4;
/// Declined, as every later one would be.
const FORBIDDEN: u64 = 5;

/// What has become of an offer.
pub enum Answer {
    /// Nothing yet. The sender may have helped.
    Pending {
        has_helped: bool,
    },
    Taken,
    /// The data must follow through the ring.
    Declined,
}

/// One rank's end of the offers to and from one peer.
pub struct SingleCopy {
    own: Span,
    peers: Span,
    /// Whether offers are made at all.
    is_on: bool,
    /// A bit for each of the own offers that is in use.
    used: u32,
    /// Whether the peer's memory can be reached, once that has been tried.
    reaches_peer: Option<bool>,
    /// Whether the sender is invited to help. It is not where it may have to wait for a processor meanwhile.
    shares_work: bool,
    token: Box<u64>,
    choice: Box<RouteChoice>,
    /// Room for what a reduction reads. It is made at the first.
    operand: Option<Arena>,
}

fn table<'a>(memory: Span) -> &'a Table {
    assert!(memory.len() == TABLE_BYTES && memory.as_ptr().cast::<Table>().is_aligned());
    // SAFETY: a table is atomic integers, for which any bytes are valid. Its memory outlives the channel.
    unsafe { &*memory.as_ptr().cast() }
}

fn chunk_bytes(message_bytes: usize) -> usize {
    message_bytes.div_ceil(2).next_multiple_of(PAGE_BYTES).clamp(CHUNK_BYTES.0, CHUNK_BYTES.1)
}

impl SingleCopy {
    /// Takes the tables of the outward and of the inward ring.
    pub fn new([own, peers]: [Span; 2], is_on: bool, shares_work: bool) -> Self {
        let token = Box::new(RandomState::new().hash_one(std::process::id()));
        let process = &table(own).process;
        process.token.store(*token, Relaxed);
        process.token_address.store((&raw const *token).expose_provenance() as u64, Relaxed);
        process.id.store(std::process::id().into(), Release);
        Self {
            own,
            peers,
            is_on,
            used: 0,
            reaches_peer: None,
            shares_work,
            token,
            choice: Box::new(RouteChoice::new()),
            operand: None,
        }
    }

    pub fn switch(&mut self, is_on: bool) {
        self.is_on = is_on;
    }

    /// The time, if a message of this size could come by either route.
    #[inline]
    pub fn start_timing(bytes: usize) -> Option<Instant> {
        (bytes >= SMALLEST_OFFER).then(Instant::now)
    }

    /// Takes note of a message that has come whole, and tells the peer how to send the next ones of its size.
    pub fn finish_timing(&mut self, bytes: usize, purpose: Use, route: Route, started: Instant) {
        let (wanted, class) = (&table(self.own).process.wanted, size_class(bytes));
        let wants_offers = self.choice.after(bytes, purpose, route, started.elapsed());
        if wants_offers != (wanted.load(Relaxed) >> class & 1 == 1) {
            wanted.fetch_xor(1 << class, Relaxed);
        }
    }

    /// Fills in an offer of the data and returns its number, unless the ring should carry it.
    #[inline]
    pub fn offer(&mut self, data: Span) -> Option<u8> {
        let number = self.used.trailing_ones() as usize;
        let is_wanted = || table(self.peers).process.wanted.load(Relaxed) >> size_class(data.len()) & 1 == 1;
        if data.len() < SMALLEST_OFFER || !self.is_on || number == OFFERS || !is_wanted() {
            return None;
        }
        self.used |= 1 << number;
        let offer = &table(self.own).offers[number];
        offer.source.store(data.as_ptr().expose_provenance() as u64, Relaxed);
        offer.bytes.store(data.len() as u64, Relaxed);
        for count in [&offer.next_chunk, &offer.sender_chunks, &offer.sender_has_failed] {
            count.store(0, Relaxed);
        }
        // The ring's header publishes all this.
        offer.state.store(OPEN, Relaxed);
        Some(number as u8)
    }

    /// Looks at an own offer of that data, and helps with it if the receiver is at work. An answer frees the offer.
    pub fn poll(&mut self, number: u8, data: Span) -> Answer {
        let offer = &table(self.own).offers[usize::from(number)];
        let answer = match offer.state.load(Acquire) {
            OPEN => return Answer::Pending { has_helped: false },
            SHARED => return Answer::Pending { has_helped: self.reaches_peer() && self.write_chunk(offer, data) },
            TAKEN => Answer::Taken,
            state => {
                self.is_on &= state != FORBIDDEN;
                Answer::Declined
            }
        };
        self.used &= !(1 << number);
        answer
    }

    /// Says whether a chunk was left to claim.
    fn write_chunk(&self, offer: &Offer, data: Span) -> bool {
        let Some((offset, chunk)) = claim_chunk(offer, data) else { return false };
        if !self.copy(chunk, offer.target.load(Relaxed) + offset as u64, Way::ToPeer) {
            offer.sender_has_failed.store(1, Relaxed);
        }
        offer.sender_chunks.fetch_add(1, Release);
        true
    }

    /// The bytes of one of the peer's offers.
    pub fn offered_bytes(&self, number: u8) -> usize {
        table(self.peers).offers[usize::from(number)].bytes.load(Relaxed) as usize
    }

    /// Whether a message is faster by a single copy, or is to be tried so.
    pub fn suits(&self, bytes: usize, purpose: Use) -> bool {
        self.choice.route(bytes, purpose) == Route::SingleCopy
    }

    /// Has `read` take one of the peer's offers. It is declined unless that succeeds.
    fn answer(&mut self, number: u8, read: impl FnOnce(&mut Self, &Offer) -> bool) -> bool {
        let offer = &table(self.peers).offers[usize::from(number)];
        let state = match self.reaches_peer() {
            false => FORBIDDEN,
            true if read(self, offer) => TAKEN,
            true => DECLINED,
        };
        offer.state.store(state, Release);
        state == TAKEN
    }

    /// Has the data of one of the peer's offers come through the ring.
    pub fn decline(&mut self, number: u8) {
        self.answer(number, |_, _| false);
    }

    /// Reads one of the peer's offers into the target and says so, or else declines it. In an exchange the sender has
    /// its own reading to do, and its help would only take the target out of this processor's cache.
    pub fn read(&mut self, number: u8, target: Span, purpose: Use) -> bool {
        assert_eq!(target.len(), self.offered_bytes(number));
        self.answer(number, |this, offer| match this.shares_work && !purpose.sends {
            true => this.read_with_help(offer, target),
            false => this.copy(target, offer.source.load(Relaxed), Way::FromPeer),
        })
    }

    /// The same for a reader that gets the data in pieces, each with its offset. It may have got some if this declines.
    pub fn read_in_pieces(&mut self, number: u8, mut take: impl FnMut(usize, Span)) -> bool {
        let bytes = self.offered_bytes(number);
        self.answer(number, |this, offer| {
            this.operand = this.operand.take().or_else(|| Arena::new(REDUCED_BYTES as u64, "a reduction").ok());
            let (Some(room), source) = (this.operand.as_ref().map(Arena::span), offer.source.load(Relaxed)) else {
                return false;
            };
            (0..bytes).step_by(REDUCED_BYTES).all(|offset| {
                let piece = room.slice(0, REDUCED_BYTES.min(bytes - offset));
                this.copy(piece, source + offset as u64, Way::FromPeer).then(|| take(offset, piece)).is_some()
            })
        })
    }

    /// Says whether all of the data has come. Either way the sender no longer writes to the target.
    fn read_with_help(&self, offer: &Offer, target: Span) -> bool {
        let source = offer.source.load(Relaxed);
        let chunks = target.len().div_ceil(chunk_bytes(target.len())) as u64;
        if chunks == 1 {
            return self.copy(target, source, Way::FromPeer);
        }
        offer.target.store(target.as_ptr().expose_provenance() as u64, Relaxed);
        offer.state.store(SHARED, Release);
        let (mut own_chunks, mut is_whole) = (0, true);
        while let Some((offset, chunk)) = claim_chunk(offer, target) {
            is_whole &= self.copy(chunk, source + offset as u64, Way::FromPeer);
            own_chunks += 1;
        }
        // The sender does nothing else between claiming a chunk and finishing it.
        while own_chunks + offer.sender_chunks.load(Acquire) < chunks {
            std::hint::spin_loop();
        }
        is_whole && offer.sender_has_failed.load(Relaxed) == 0
    }

    /// The peer must have made its end, as it has once it has made an offer or answered one.
    fn reaches_peer(&mut self) -> bool {
        if self.reaches_peer.is_none() {
            let process = &table(self.peers).process;
            let mut found = !*self.token;
            // SAFETY: the span covers the local variable, which is not used otherwise while it is.
            let room = unsafe { Span::new((&raw mut found).cast(), size_of::<u64>()) };
            let is_read = self.copy(room, process.token_address.load(Relaxed), Way::FromPeer);
            self.reaches_peer = Some(is_read && found == process.token.load(Relaxed));
        }
        self.reaches_peer == Some(true)
    }

    /// Copies between own memory and the peer's at `address`, and says whether all of it was copied.
    fn copy(&self, own: Span, address: u64, way: Way) -> bool {
        let process = table(self.peers).process.id.load(Acquire) as libc::pid_t;
        let local = libc::iovec { iov_base: own.as_ptr().cast(), iov_len: own.len() };
        let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len: own.len() };
        // SAFETY: the own span belongs to a transfer in progress, and so does the peer's memory until the offer is answered.
        let copied = unsafe {
            match way {
                Way::FromPeer => libc::process_vm_readv(process, &local, 1, &remote, 1, 0),
                Way::ToPeer => libc::process_vm_writev(process, &local, 1, &remote, 1, 0),
            }
        };
        copied == own.len() as isize
    }
}

#[derive(Clone, Copy)]
enum Way {
    FromPeer,
    ToPeer,
}

/// The next chunk that neither end has claimed, with its offset, as a part of this end's memory.
fn claim_chunk(offer: &Offer, own: Span) -> Option<(usize, Span)> {
    let step = chunk_bytes(own.len());
    let is_left = |chunk: u64| chunk as usize * step < own.len();
    let chunk = offer.next_chunk.fetch_update(AcqRel, Acquire, |chunk| is_left(chunk).then_some(chunk + 1)).ok()?;
    let offset = chunk as usize * step;
    Some((offset, own.slice(offset, step.min(own.len() - offset))))
}
