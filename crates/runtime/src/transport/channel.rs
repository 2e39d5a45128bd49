//! Messages between two ranks that share memory.
//!
//! A send streams into the ring as soon as it starts. The receiver leaves it there until it wants it, unless it waits for
//! something behind it, in which case it sets the message aside.

use std::collections::VecDeque;

use super::ring::{Fragment, Ring};
use super::{Token, Transfer};
use crate::execute::executable::Way;
use crate::memory::{Arena, Fold, Span};

/// A message is cut into about this many fragments, within the limits below, so that its two copies overlap.
const FRAGMENTS: usize = 4;
const SMALLEST_FRAGMENT: usize = 2 << 10;
const LARGEST_FRAGMENT: usize = 16 << 10;

/// A reduction that takes one operand straight from the ring.
#[derive(Clone, Copy)]
pub struct Fused {
    pub fold: Fold,
    pub other: Span,
    pub arrives_on_left: bool,
}

/// A message whose size is not the one that its receive expects.
pub struct Misfit(pub Token);

struct Outgoing {
    transfer: Transfer,
    sent: usize,
}

struct Incoming {
    transfer: Transfer,
    fused: Option<Fused>,
    received: usize,
}

#[derive(Default)]
struct SetAside {
    bytes: Vec<u8>,
    is_whole: bool,
}

pub struct Channel {
    outward: Ring,
    inward: Ring,
    sending: VecDeque<Outgoing>,
    receiving: ById<Incoming>,
    early: ById<SetAside>,
    spare: Vec<Vec<u8>>,
}

impl Channel {
    pub fn new(outward: Span, inward: Span) -> Self {
        let (outward, inward) = (Ring::new(outward), Ring::new(inward));
        let (receiving, early) = (ById(VecDeque::new()), ById(VecDeque::new()));
        Self { outward, inward, sending: VecDeque::new(), receiving, early, spare: Vec::new() }
    }

    /// Makes room for that many messages at once, so that no later run has to.
    pub fn reserve(&mut self, way: Way, messages: usize) {
        match way {
            Way::Send => self.sending.reserve(messages),
            Way::Receive => self.receiving.0.reserve(messages),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.sending.is_empty() && self.receiving.0.is_empty()
    }

    /// Starts a send, and says whether it has already finished.
    #[inline]
    pub fn send(&mut self, transfer: Transfer) -> bool {
        let mut outgoing = Outgoing { transfer, sent: 0 };
        let is_done = self.sending.is_empty() && outgoing.push(&mut self.outward);
        if !is_done {
            self.sending.push_back(outgoing);
        }
        is_done
    }

    /// Starts a receive, and says whether it has already finished. If it is fused, its data is the reduction's result.
    #[inline]
    pub fn receive(&mut self, transfer: Transfer, fused: Option<Fused>) -> Result<bool, Misfit> {
        let (mut incoming, id) = (Incoming { transfer, fused, received: 0 }, transfer.id);
        if let Ok(position) = self.early.find(id) {
            let SetAside { mut bytes, is_whole } = self.early.remove(position);
            Span::lend(&bytes, |data| incoming.take(Fragment { id, is_last: is_whole, data }))?;
            bytes.clear();
            self.spare.push(bytes);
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

    /// Moves a ringful at most in each direction, and says whether anything moved.
    #[inline]
    pub fn poll(&mut self, done: &mut Vec<Token>) -> Result<bool, Misfit> {
        let mut has_moved = false;
        while let Some(outgoing) = self.sending.front_mut() {
            let before = outgoing.sent;
            let is_done = outgoing.push(&mut self.outward);
            has_moved |= is_done || outgoing.sent > before;
            if !is_done {
                break;
            }
            done.push(outgoing.transfer.token);
            self.sending.pop_front();
        }
        let mut allowance = self.inward.capacity() / 2;
        while let Some(fragment) = (allowance > 0 && !self.receiving.0.is_empty()).then(|| self.inward.peek()).flatten()
        {
            self.deliver(fragment, done)?;
            self.inward.pop(fragment);
            (has_moved, allowance) = (true, allowance.saturating_sub(fragment.data.len() + Arena::LINE));
        }
        Ok(has_moved)
    }

    #[inline]
    fn deliver(&mut self, fragment: Fragment, done: &mut Vec<Token>) -> Result<(), Misfit> {
        if let Ok(position) = self.receiving.find(fragment.id) {
            self.receiving.0[position].1.take(fragment)?;
            if fragment.is_last {
                done.push(self.receiving.remove(position).transfer.token);
            }
            return Ok(());
        }
        let position = self.early.find(fragment.id).unwrap_or_else(|position| {
            self.early.insert(fragment.id, SetAside { bytes: self.spare.pop().unwrap_or_default(), is_whole: false });
            position
        });
        let set_aside = &mut self.early.0[position].1;
        fragment.data.append_to(&mut set_aside.bytes);
        set_aside.is_whole = fragment.is_last;
        Ok(())
    }
}

impl Outgoing {
    /// Pushes up to half a ringful, and says whether that was the rest.
    #[inline]
    fn push(&mut self, ring: &mut Ring) -> bool {
        let Transfer { id, data, .. } = self.transfer;
        if data.len() <= SMALLEST_FRAGMENT {
            return ring.push(Fragment { id, is_last: true, data });
        }
        let usual = (data.len() / FRAGMENTS).next_multiple_of(Arena::LINE).clamp(SMALLEST_FRAGMENT, LARGEST_FRAGMENT);
        let pause = self.sent + ring.capacity() / 2;
        while self.sent < pause {
            let len = (data.len() - self.sent).min(usual).min(ring.capacity() / 4);
            let is_last = self.sent + len == data.len();
            if !ring.push(Fragment { id, is_last, data: data.slice(self.sent, len) }) {
                break;
            }
            self.sent += len;
            if is_last {
                return true;
            }
        }
        false
    }
}

impl Incoming {
    #[inline]
    fn take(&mut self, Fragment { is_last, data, .. }: Fragment) -> Result<(), Misfit> {
        let room = self.transfer.data.len() - self.received;
        if data.len() > room || is_last != (data.len() == room) {
            return Err(Misfit(self.transfer.token));
        }
        let into = self.transfer.data.slice(self.received, data.len());
        match self.fused {
            None => into.copy_from(data),
            Some(Fused { fold, other, arrives_on_left }) => {
                let other = other.slice(self.received, data.len());
                if arrives_on_left { fold.apply(data, other, into) } else { fold.apply(other, data, into) }
            }
        }
        self.received += data.len();
        Ok(())
    }
}

/// Entries sorted by ids that wrap. Nearly all come at the back and go at the front.
struct ById<T>(VecDeque<(u32, T)>);

impl<T> ById<T> {
    #[inline]
    fn find(&self, id: u32) -> Result<usize, usize> {
        match self.0.front() {
            None => Err(0),
            Some(first) if first.0 == id => Ok(0),
            Some(_) => self.0.binary_search_by(|entry| (entry.0.wrapping_sub(id) as i32).cmp(&0)),
        }
    }

    #[inline]
    fn insert(&mut self, id: u32, entry: T) {
        if self.0.back().is_none_or(|last| id.wrapping_sub(last.0) as i32 > 0) {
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
