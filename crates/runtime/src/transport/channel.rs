//! Messages between two ranks that share memory, over a [ring](Rings) in each direction.
//!
//! Between processes, a large message is offered for a [single copy](super::single_copy). Otherwise the protocol is
//! eager: a send streams into the ring in fragments as soon as it starts. The receiver leaves
//! a message there until its receive starts. Only if it waits for one further back does it copy the message out, into
//! what MPI calls the queue of unexpected messages.
//!
//! A strided region is packed straight into the ring, and unpacked straight out of it. Only one that transposes goes through
//! a chunk of other memory, since a fragment holds too few of its rows.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::bell::Bell;
use super::ring::{Fragment, Kind, Rings};
use super::route_choice::{Route, Use};
use super::single_copy::{Answer, SingleCopy};
use super::{Direction, Token, Transfer};
use crate::memory::{Arena, BuiltInReduction, Span, Strided};

/// A message is cut into about this many fragments, so that copying into the ring overlaps with copying out of it.
const FRAGMENTS: usize = 4;
/// Bytes below which a fragment's header and credit would cost more than the overlap gains.
pub const SMALLEST_FRAGMENT: usize = 8 << 10;

/// A receive that starts within this time of a send is taken to be the other half of an exchange.
const AT_ONCE: Duration = Duration::from_micros(2);

/// Makes a receive reduce each fragment straight out of the ring, and not copy it first.
#[derive(Clone, Copy)]
pub struct ReduceOnArrival {
    pub reduction: BuiltInReduction,
    pub other_operand: Span,
    pub arrives_on_left: bool,
}

impl ReduceOnArrival {
    /// Reduces the data that has come for some of the result.
    #[inline]
    fn apply(&self, result: Span, offset: usize, data: Span) {
        let [other, into] = [self.other_operand, result].map(|whole| whole.slice(offset, data.len()));
        if self.arrives_on_left {
            self.reduction.apply(data, other, into)
        } else {
            self.reduction.apply(other, data, into)
        }
    }
}

/// What a receive does with each fragment.
#[derive(Clone, Copy)]
pub enum OnArrival {
    Copy,
    /// The transfer's data is the reduction's result.
    Reduce(ReduceOnArrival),
    /// The transfer's data is only room for packing.
    Unpack(Strided),
}

/// A receive whose message is not of the size that it expects.
pub struct SizeMismatch(pub Token);

struct Outgoing {
    transfer: Transfer,
    strided: Option<Strided>,
    sent_bytes: usize,
    /// The number of its offer, which goes into the ring in place of the data.
    offer: Option<u8>,
}

struct Incoming {
    transfer: Transfer,
    on_arrival: OnArrival,
    received_bytes: usize,
    /// The bytes that a single copy had reduced before it failed. They come again through the ring.
    reduced_bytes: usize,
    /// If it is timed, when it started, or the send just before it.
    started: Option<Instant>,
    purpose: Use,
}

/// What has arrived of a message whose receive has not started.
struct Unexpected {
    bytes: Vec<u8>,
    /// That of its latest fragment.
    kind: Kind,
}

pub struct Channel {
    rings: Rings,
    sending: VecDeque<Outgoing>,
    /// The sends whose offers are in the ring, or beyond it.
    offered: Vec<Outgoing>,
    offers: Option<SingleCopy>,
    /// When the last timed send started, and when it left this rank free to go on.
    last_send: Option<[Instant; 2]>,
    receiving: SortedById<Incoming>,
    unexpected: SortedById<Unexpected>,
    /// The emptied buffers of unexpected messages, for use again.
    spare_buffers: Vec<Vec<u8>>,
}

impl Channel {
    pub fn new(outward: Span, inward: Span, bell: Option<Bell>) -> Self {
        Self {
            rings: Rings::new(outward, inward, bell),
            sending: VecDeque::new(),
            offered: Vec::new(),
            offers: None,
            last_send: None,
            receiving: SortedById(VecDeque::new()),
            unexpected: SortedById(VecDeque::new()),
            spare_buffers: Vec::new(),
        }
    }

    /// Lets large messages come by a single copy, and offers its own if that `is_on`. The peer must call this too.
    pub fn allow_single_copy(&mut self, is_on: bool, shares_work: bool) {
        self.offers = Some(SingleCopy::new(self.rings.tables_of_offers(), is_on, shares_work));
    }

    pub fn switch_single_copy(&mut self, is_on: bool) {
        self.offers.iter_mut().for_each(|offers| offers.switch(is_on));
    }

    /// Makes room for that many messages at once, so that no later run has to.
    pub fn reserve(&mut self, direction: Direction, messages: usize) {
        match direction {
            Direction::Send => {
                self.sending.reserve(messages);
                self.offered.reserve(messages);
            }
            Direction::Receive => self.receiving.0.reserve(messages),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.sending.is_empty() && self.offered.is_empty() && self.receiving.0.is_empty()
    }

    /// Starts a send, and says whether it has already finished. With `strided`, its data is only room for packing.
    #[inline]
    pub fn send(&mut self, transfer: Transfer, strided: Option<Strided>) -> bool {
        let started = self.offers.as_ref().and_then(|_| SingleCopy::start_timing(transfer.data.len()));
        let has_finished = self.start_send(transfer, strided);
        if let Some(started) = started {
            self.last_send = Some([started, Instant::now()]);
            self.receiving.0.iter_mut().take(1).for_each(|(_, incoming)| incoming.purpose.sends = true);
        }
        has_finished
    }

    #[inline(always)]
    fn start_send(&mut self, transfer: Transfer, strided: Option<Strided>) -> bool {
        let offers = self.offers.as_mut().filter(|_| strided.is_none());
        let offer = offers.and_then(|offers| offers.offer(transfer.data));
        let mut outgoing = Outgoing { transfer, strided, sent_bytes: 0, offer };
        if !(self.sending.is_empty() && outgoing.push(&mut self.rings)) {
            self.sending.push_back(outgoing);
        } else if offer.is_some() {
            self.offered.push(outgoing);
        } else {
            return true;
        }
        false
    }

    /// Starts a receive, and says whether it has already finished.
    #[inline]
    pub fn receive(&mut self, transfer: Transfer, on_arrival: OnArrival) -> Result<bool, SizeMismatch> {
        let id = transfer.id;
        let purpose = Use { reduces: matches!(on_arrival, OnArrival::Reduce(_)), sends: false };
        let mut incoming =
            Incoming { transfer, on_arrival, received_bytes: 0, reduced_bytes: 0, started: None, purpose };
        if self.offers.is_some()
            && !matches!(on_arrival, OnArrival::Unpack(_))
            && let Some(now) = SingleCopy::start_timing(transfer.data.len())
        {
            // Copying into the ring is part of what that route costs, if the same rank has to.
            let send = self.last_send.take().filter(|[_, ended]| now - *ended < AT_ONCE);
            incoming.purpose.sends = send.is_some() || !self.sending.is_empty() || !self.offered.is_empty();
            incoming.started = Some(send.map_or(now, |[started, _]| started));
        }
        if let Ok(position) = self.unexpected.find(id) {
            let Unexpected { mut bytes, kind } = self.unexpected.remove(position);
            let is_whole = Span::lend(&bytes, |data| incoming.take(Fragment { id, kind, data }, &mut self.offers))?;
            bytes.clear();
            self.spare_buffers.push(bytes);
            if is_whole {
                return Ok(true);
            }
        }
        // A small message that is already there needs no queueing.
        if let Some(fragment) = self.rings.peek().filter(|fragment| fragment.id == id && fragment.kind == Kind::Last) {
            incoming.take(fragment, &mut self.offers)?;
            self.rings.pop(fragment);
            return Ok(true);
        }
        self.receiving.insert(id, incoming);
        Ok(false)
    }

    /// Sends a message of one fragment on an idle channel, if one of so many polls finds room for it.
    #[inline(always)]
    pub fn send_at_once(&mut self, id: u32, data: Span, polls: u32) -> bool {
        data.len() <= self.rings.largest_fragment()
            && spin_for(polls, || self.rings.push(Fragment { id, kind: Kind::Last, data }).then_some(())).is_some()
    }

    /// Has `take` read such a message, if one of so many polls finds it to be the next.
    #[inline(always)]
    pub fn receive_at_once(&mut self, id: u32, bytes: usize, polls: u32, take: impl FnOnce(Span)) -> bool {
        let next = if self.unexpected.0.is_empty() { spin_for(polls, || self.rings.peek()) } else { None };
        let is_awaited = |next: &Fragment| next.id == id && next.kind == Kind::Last && next.data.len() == bytes;
        let Some(fragment) = next.filter(is_awaited) else { return false };
        take(fragment.data);
        self.rings.pop(fragment);
        true
    }

    /// Sends and receives a bounded amount, so that neither starves the other. Says whether anything moved.
    #[inline]
    pub fn poll(&mut self, done: &mut Vec<Token>) -> Result<bool, SizeMismatch> {
        let mut has_moved = false;
        while let Some(outgoing) = self.sending.front_mut() {
            let sent_before = outgoing.sent_bytes;
            let is_done = outgoing.push(&mut self.rings);
            has_moved |= is_done || outgoing.sent_bytes > sent_before;
            if !is_done {
                break;
            }
            match self.sending.pop_front() {
                Some(outgoing @ Outgoing { offer: Some(_), .. }) => self.offered.push(outgoing),
                finished => done.extend(finished.map(|outgoing| outgoing.transfer.token)),
            }
        }
        let mut budget = self.rings.capacity() / 2;
        while budget > 0
            && !self.receiving.0.is_empty()
            && let Some(fragment) = self.rings.peek()
        {
            self.deliver(fragment, done)?;
            self.rings.pop(fragment);
            has_moved = true;
            // Even an empty fragment costs a cache line.
            budget = budget.saturating_sub(fragment.data.len() + Arena::LINE);
        }
        // Helping a receiver comes last, since own receives have no one else to do them.
        Ok(has_moved | (!self.offered.is_empty() && self.poll_offers(done)))
    }

    /// Says whether any of the own offers has moved on.
    fn poll_offers(&mut self, done: &mut Vec<Token>) -> bool {
        let Some(single_copy) = &mut self.offers else { return false };
        let mut has_moved = false;
        self.offered.retain(|&Outgoing { transfer, offer, .. }| {
            match single_copy.poll(offer.expect("it was offered"), transfer.data) {
                Answer::Pending { has_helped } => {
                    has_moved |= has_helped;
                    return true;
                }
                Answer::Taken => done.push(transfer.token),
                Answer::Declined => {
                    self.sending.push_back(Outgoing { transfer, strided: None, sent_bytes: 0, offer: None });
                }
            }
            has_moved = true;
            false
        });
        has_moved
    }

    /// Gives a fragment to its receive or, if that has not started, keeps a copy.
    #[inline]
    fn deliver(&mut self, fragment: Fragment, done: &mut Vec<Token>) -> Result<(), SizeMismatch> {
        if let Ok(position) = self.receiving.find(fragment.id) {
            if self.receiving.at(position).take(fragment, &mut self.offers)? {
                done.push(self.receiving.remove(position).transfer.token);
            }
            return Ok(());
        }
        let position = self.unexpected.find(fragment.id).unwrap_or_else(|position| {
            let bytes = self.spare_buffers.pop().unwrap_or_default();
            self.unexpected.insert(fragment.id, Unexpected { bytes, kind: Kind::Part });
            position
        });
        let unexpected = self.unexpected.at(position);
        fragment.data.append_to(&mut unexpected.bytes);
        unexpected.kind = fragment.kind;
        Ok(())
    }
}

impl Outgoing {
    /// Pushes up to half the ring's capacity, and says whether that was the rest of the message.
    #[inline]
    fn push(&mut self, ring: &mut Rings) -> bool {
        let Transfer { id, data, .. } = self.transfer;
        if let Some(number) = self.offer {
            return Span::lend(&[number], |data| ring.push(Fragment { id, kind: Kind::Offer, data }));
        } else if data.len() <= SMALLEST_FRAGMENT.min(ring.largest_fragment()) && self.strided.is_none() {
            return ring.push(Fragment { id, kind: Kind::Last, data });
        }
        // A power of two fills the pages.
        let usual = 1 << (data.len() / FRAGMENTS).max(SMALLEST_FRAGMENT).ilog2();
        let stop_at = self.sent_bytes + ring.capacity() / 2;
        while self.sent_bytes < stop_at {
            let remaining = data.len() - self.sent_bytes;
            let mut len = remaining.min(usual).min(ring.largest_fragment());
            let has_room = match self.strided {
                None => ring.push(Fragment {
                    id,
                    kind: Kind::of_data(len == remaining),
                    data: data.slice(self.sent_bytes, len),
                }),
                Some(strided) if strided.pattern().transposes() => {
                    let (chunk, within) = chunk_at(strided, data, self.sent_bytes);
                    len = len.min(chunk.len() - within);
                    ring.push_with(id, Kind::of_data(len == remaining), len, |target| {
                        if within == 0 {
                            strided.pack(self.sent_bytes, chunk);
                        }
                        target.copy_from(chunk.slice(within, len));
                    })
                }
                Some(strided) => ring.push_with(id, Kind::of_data(len == remaining), len, |target| {
                    strided.pack(self.sent_bytes, target)
                }),
            };
            if !has_room {
                break;
            }
            self.sent_bytes += len;
            if len == remaining {
                return true;
            }
        }
        false
    }
}

impl Incoming {
    /// Copies or reduces the message's next fragment into place, and says whether the message is then whole.
    #[inline]
    fn take(
        &mut self,
        Fragment { kind, data, .. }: Fragment,
        offers: &mut Option<SingleCopy>,
    ) -> Result<bool, SizeMismatch> {
        if let (Kind::Offer, Some(offers)) = (kind, offers.as_mut()) {
            return self.take_offer(data.first_byte(), offers);
        }
        let (remaining, is_last) = (self.transfer.data.len() - self.received_bytes, kind == Kind::Last);
        if data.len() > remaining || is_last != (data.len() == remaining) {
            return Err(SizeMismatch(self.transfer.token));
        }
        let into = self.transfer.data.slice(self.received_bytes, data.len());
        match self.on_arrival {
            OnArrival::Copy => into.copy_from(data),
            OnArrival::Unpack(strided) if !data.len().is_multiple_of(strided.pattern().size) => {
                return Err(SizeMismatch(self.transfer.token));
            }
            OnArrival::Unpack(strided) if strided.pattern().transposes() => self.unpack_in_chunks(strided, data),
            OnArrival::Unpack(strided) => strided.unpack(self.received_bytes, data),
            OnArrival::Reduce(reduce) => {
                let skipped = self.reduced_bytes.saturating_sub(self.received_bytes).min(data.len());
                reduce.apply(
                    self.transfer.data,
                    self.received_bytes + skipped,
                    data.slice(skipped, data.len() - skipped),
                );
            }
        }
        self.received_bytes += data.len();
        if let (true, Some(started), Some(offers)) = (is_last, self.started, offers) {
            offers.finish_timing(self.received_bytes, self.purpose, Route::Ring, started);
        }
        Ok(is_last)
    }

    /// A strided region stays with the ring, where the sender's copy overlaps with the receiver's work.
    #[inline(never)]
    fn take_offer(&mut self, number: u8, offers: &mut SingleCopy) -> Result<bool, SizeMismatch> {
        let target = self.transfer.data;
        if offers.offered_bytes(number) != target.len() {
            return Err(SizeMismatch(self.transfer.token));
        }
        let Some(started) = self.started.filter(|_| offers.suits(target.len(), self.purpose)) else {
            offers.decline(number);
            return Ok(false);
        };
        let is_whole = match self.on_arrival {
            OnArrival::Reduce(reduce) => offers.read_in_pieces(number, |offset, piece| {
                reduce.apply(target, offset, piece);
                self.reduced_bytes = offset + piece.len();
            }),
            _ => offers.read(number, target, self.purpose),
        };
        if is_whole {
            offers.finish_timing(target.len(), self.purpose, Route::SingleCopy, started);
        }
        Ok(is_whole)
    }

    /// Collects a fragment, and unpacks each chunk that it completes.
    fn unpack_in_chunks(&self, strided: Strided, fragment: Span) {
        let mut taken = 0;
        while taken < fragment.len() {
            let reached = self.received_bytes + taken;
            let (chunk, within) = chunk_at(strided, self.transfer.data, reached);
            let len = (fragment.len() - taken).min(chunk.len() - within);
            chunk.slice(within, len).copy_from(fragment.slice(taken, len));
            if within + len == chunk.len() {
                strided.unpack(reached - within, chunk);
            }
            taken += len;
        }
    }
}

/// Tries at least once, and at most so many times.
#[inline(always)]
fn spin_for<T>(mut polls: u32, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    loop {
        match attempt() {
            None if polls > 1 => std::hint::spin_loop(),
            outcome => return outcome,
        }
        polls -= 1;
    }
}

/// The room for the chunk that has a given byte of a message, and that byte's place in it. All chunks use the same room.
fn chunk_at(strided: Strided, room: Span, byte: usize) -> (Span, usize) {
    let chunk_bytes = strided.pattern().chunk_bytes();
    let within = byte % chunk_bytes;
    (room.slice(0, chunk_bytes.min(room.len() - (byte - within))), within)
}

/// A map from message ids, for entries that nearly all come at the back and go at the front.
///
/// Ids wrap, so they are compared by their signed difference, as in serial number arithmetic (RFC 1982).
struct SortedById<T>(VecDeque<(u32, T)>);

impl<T> SortedById<T> {
    /// The entry's position, or else where it would go.
    #[inline]
    fn find(&self, id: u32) -> Result<usize, usize> {
        match self.0.front() {
            None => Err(0),
            Some(&(first, _)) if first == id => Ok(0),
            Some(_) => self.0.binary_search_by(|&(other, _)| (other.wrapping_sub(id) as i32).cmp(&0)),
        }
    }

    #[inline]
    fn at(&mut self, position: usize) -> &mut T {
        &mut self.0[position].1
    }

    #[inline]
    fn insert(&mut self, id: u32, entry: T) {
        if self.0.back().is_none_or(|&(last, _)| id.wrapping_sub(last) as i32 > 0) {
            self.0.push_back((id, entry));
        } else {
            let (Ok(position) | Err(position)) = self.find(id);
            self.0.insert(position, (id, entry));
        }
    }

    #[inline]
    fn remove(&mut self, position: usize) -> T {
        let removed = if position == 0 { self.0.pop_front() } else { self.0.remove(position) };
        removed.expect("the position was just found").1
    }
}
