//! Messages between two ranks that share memory, over a [`Ring`] in each direction.
//!
//! The protocol is eager at every size: a send streams into the ring in fragments as soon as it starts. The receiver leaves
//! a message there until its receive starts. Only if it waits for one further back does it copy the message out, into
//! what MPI calls the queue of unexpected messages.
//!
//! A strided region is packed straight into the ring, and unpacked straight out of it. Only one that transposes goes through
//! a chunk of other memory, since a fragment holds too few of its rows.

use std::collections::VecDeque;

use super::ring::{Fragment, Ring};
use super::{Direction, Token, Transfer};
use crate::memory::{Arena, BuiltInReduction, Span, Strided};

/// A message is cut into about this many fragments, so that copying into the ring overlaps with copying out of it.
const FRAGMENTS: usize = 4;
/// Bytes below which a fragment's header and credit would cost more than the overlap gains.
const SMALLEST_FRAGMENT: usize = 2 << 10;
/// Bytes up to which a fragment fits a first-level cache, and the receiver soon has one to start on.
const LARGEST_FRAGMENT: usize = 16 << 10;

/// Makes a receive reduce each fragment straight out of the ring, and not copy it first.
#[derive(Clone, Copy)]
pub struct ReduceOnArrival {
    pub reduction: BuiltInReduction,
    pub other_operand: Span,
    pub arrives_on_left: bool,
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
}

struct Incoming {
    transfer: Transfer,
    on_arrival: OnArrival,
    received_bytes: usize,
}

/// What has arrived of a message whose receive has not started.
struct Unexpected {
    bytes: Vec<u8>,
    is_whole: bool,
}

pub struct Channel {
    outward: Ring,
    inward: Ring,
    sending: VecDeque<Outgoing>,
    receiving: SortedById<Incoming>,
    unexpected: SortedById<Unexpected>,
    /// The emptied buffers of unexpected messages, for use again.
    spare_buffers: Vec<Vec<u8>>,
}

impl Channel {
    pub fn new(outward: Span, inward: Span) -> Self {
        Self {
            outward: Ring::new(outward),
            inward: Ring::new(inward),
            sending: VecDeque::new(),
            receiving: SortedById(VecDeque::new()),
            unexpected: SortedById(VecDeque::new()),
            spare_buffers: Vec::new(),
        }
    }

    /// Makes room for that many messages at once, so that no later run has to.
    pub fn reserve(&mut self, direction: Direction, messages: usize) {
        match direction {
            Direction::Send => self.sending.reserve(messages),
            Direction::Receive => self.receiving.0.reserve(messages),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.sending.is_empty() && self.receiving.0.is_empty()
    }

    /// Starts a send, and says whether it has already finished. With `strided`, its data is only room for packing.
    #[inline]
    pub fn send(&mut self, transfer: Transfer, strided: Option<Strided>) -> bool {
        let mut outgoing = Outgoing { transfer, strided, sent_bytes: 0 };
        let is_done = self.sending.is_empty() && outgoing.push(&mut self.outward);
        if !is_done {
            self.sending.push_back(outgoing);
        }
        is_done
    }

    /// Starts a receive, and says whether it has already finished.
    #[inline]
    pub fn receive(&mut self, transfer: Transfer, on_arrival: OnArrival) -> Result<bool, SizeMismatch> {
        let id = transfer.id;
        let mut incoming = Incoming { transfer, on_arrival, received_bytes: 0 };
        if let Ok(position) = self.unexpected.find(id) {
            let Unexpected { mut bytes, is_whole } = self.unexpected.remove(position);
            Span::lend(&bytes, |data| incoming.take(Fragment { id, is_last: is_whole, data }))?;
            bytes.clear();
            self.spare_buffers.push(bytes);
            if is_whole {
                return Ok(true);
            }
        }
        // A small message that is already there needs no queueing.
        if let Some(fragment) = self.inward.peek().filter(|fragment| fragment.id == id && fragment.is_last) {
            incoming.take(fragment)?;
            self.inward.pop(fragment);
            return Ok(true);
        }
        self.receiving.insert(id, incoming);
        Ok(false)
    }

    /// Sends and receives a bounded amount, so that neither starves the other. Says whether anything moved.
    #[inline]
    pub fn poll(&mut self, done: &mut Vec<Token>) -> Result<bool, SizeMismatch> {
        let mut has_moved = false;
        while let Some(outgoing) = self.sending.front_mut() {
            let sent_before = outgoing.sent_bytes;
            let is_done = outgoing.push(&mut self.outward);
            has_moved |= is_done || outgoing.sent_bytes > sent_before;
            if !is_done {
                break;
            }
            done.push(outgoing.transfer.token);
            self.sending.pop_front();
        }
        let mut budget = self.inward.capacity() / 2;
        while budget > 0
            && !self.receiving.0.is_empty()
            && let Some(fragment) = self.inward.peek()
        {
            self.deliver(fragment, done)?;
            self.inward.pop(fragment);
            has_moved = true;
            // Even an empty fragment costs a cache line.
            budget = budget.saturating_sub(fragment.data.len() + Arena::LINE);
        }
        Ok(has_moved)
    }

    /// Gives a fragment to its receive or, if that has not started, keeps a copy.
    #[inline]
    fn deliver(&mut self, fragment: Fragment, done: &mut Vec<Token>) -> Result<(), SizeMismatch> {
        if let Ok(position) = self.receiving.find(fragment.id) {
            self.receiving.at(position).take(fragment)?;
            if fragment.is_last {
                done.push(self.receiving.remove(position).transfer.token);
            }
            return Ok(());
        }
        let position = self.unexpected.find(fragment.id).unwrap_or_else(|position| {
            let bytes = self.spare_buffers.pop().unwrap_or_default();
            self.unexpected.insert(fragment.id, Unexpected { bytes, is_whole: false });
            position
        });
        let unexpected = self.unexpected.at(position);
        fragment.data.append_to(&mut unexpected.bytes);
        unexpected.is_whole = fragment.is_last;
        Ok(())
    }
}

impl Outgoing {
    /// Pushes up to half the ring's capacity, and says whether that was the rest of the message.
    #[inline]
    fn push(&mut self, ring: &mut Ring) -> bool {
        let Transfer { id, data, .. } = self.transfer;
        if data.len() <= SMALLEST_FRAGMENT && self.strided.is_none() {
            return ring.push(Fragment { id, is_last: true, data });
        }
        let usual = (data.len() / FRAGMENTS).next_multiple_of(Arena::LINE).clamp(SMALLEST_FRAGMENT, LARGEST_FRAGMENT);
        let stop_at = self.sent_bytes + ring.capacity() / 2;
        while self.sent_bytes < stop_at {
            let remaining = data.len() - self.sent_bytes;
            let mut len = remaining.min(usual).min(ring.capacity() / FRAGMENTS);
            let has_room = match self.strided {
                None => ring.push(Fragment { id, is_last: len == remaining, data: data.slice(self.sent_bytes, len) }),
                Some(strided) if strided.pattern().transposes() => {
                    let (chunk, within) = chunk_at(strided, data, self.sent_bytes);
                    len = len.min(chunk.len() - within);
                    ring.push_with(id, len == remaining, len, |target| {
                        if within == 0 {
                            strided.pack(self.sent_bytes, chunk);
                        }
                        target.copy_from(chunk.slice(within, len));
                    })
                }
                Some(strided) => {
                    ring.push_with(id, len == remaining, len, |target| strided.pack(self.sent_bytes, target))
                }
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
    /// Copies or reduces the message's next fragment into place.
    #[inline]
    fn take(&mut self, Fragment { is_last, data, .. }: Fragment) -> Result<(), SizeMismatch> {
        let remaining = self.transfer.data.len() - self.received_bytes;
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
            OnArrival::Reduce(ReduceOnArrival { reduction, other_operand, arrives_on_left }) => {
                let other = other_operand.slice(self.received_bytes, data.len());
                if arrives_on_left { reduction.apply(data, other, into) } else { reduction.apply(other, data, into) }
            }
        }
        self.received_bytes += data.len();
        Ok(())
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
