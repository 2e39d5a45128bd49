//! Two lock-free queues of message fragments in shared memory, one for each direction between two ranks.
//!
//! The memory of a ring has four parts:
//!
//! - the credit, in which the reader publishes how far it has come, and which pages it gives back;
//! - the writer's table of offers, for `single_copy`;
//! - a circle of slots, one for each fragment, each starting with a header word;
//! - pages of data, for the fragments that do not fit in their slots. Those fill a page one after another.
//!
//! The reader polls the next slot's header, and not a shared counter, so a small fragment costs one cache miss. The writer
//! reads the credit only when the ring seems full. That is the method of Giacomoni, Moseley and Vachharajani,
//! "FastForward for Efficient Pipeline Parallelism", 2008, for the reader, with a cached index for the writer.
//!
//! A page that has just been read lies in the reader's cache, from which its writer would have to take it back line by
//! line. So the reader keeps it for its own next message, and gives back a free page of the other direction. An exchange
//! then moves each line between the caches once and not twice, and each direction always has as many pages.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use super::bell::Bell;
use super::single_copy::TABLE_BYTES;
use crate::memory::{Arena, Span};

/// Two cache lines, because processors fetch them in pairs.
const CREDIT_BYTES: usize = 128;
/// The most fragments in a ring. A power of two, so that their count can wrap.
const SLOTS: u32 = 64;
/// Two cache lines too.
const SLOT_BYTES: usize = 128;
/// How far beyond the next slot the writer fetches one in advance.
const SLOTS_AHEAD: u32 = 2;
const HEADER_BYTES: usize = 8;
const SLOTS_START: usize = CREDIT_BYTES + TABLE_BYTES;
const DATA_START: usize = SLOTS_START + SLOTS as usize * SLOT_BYTES;

/// The pages of one rank's inward rings take about this many bytes together, within the limits below.
const DATA_BYTES_PER_RANK: usize = 4 << 20;
/// Enough for several fragments at once.
const SMALLEST_DATA_BYTES: usize = 16 << 10;
/// Small enough to stay in a second-level cache.
const LARGEST_DATA_BYTES: usize = 128 << 10;
/// A ring has at least so many pages, of at most so many bytes, which fit a first-level cache.
const FEWEST_PAGES: usize = 4;
const LARGEST_PAGE_BYTES: usize = 16 << 10;
const MOST_PAGES: usize = LARGEST_DATA_BYTES / LARGEST_PAGE_BYTES;

// A header has, from its lowest bit: 8 bits of lap, 2 for the fragment's kind, 6 of page, 16 of length and 32 of id.
const KIND_SHIFT: u32 = 8;
const PAGE_SHIFT: u32 = 10;
const LENGTH_SHIFT: u32 = 16;
const ID_SHIFT: u32 = 32;

/// The size of each ring when that many ranks share memory.
pub fn ring_bytes(ranks: usize) -> usize {
    DATA_START + (DATA_BYTES_PER_RANK / ranks.next_power_of_two()).clamp(SMALLEST_DATA_BYTES, LARGEST_DATA_BYTES)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// More of the message follows.
    Part,
    Last,
    /// Its one byte is the number of an offer of the whole message.
    Offer,
}

impl Kind {
    #[inline]
    pub fn of_data(is_last: bool) -> Self {
        if is_last { Self::Last } else { Self::Part }
    }
}

/// A part of a message.
#[derive(Clone, Copy)]
pub struct Fragment {
    pub id: u32,
    pub kind: Kind,
    pub data: Span,
}

/// A page as one end names it: twice its number, plus 1 if it lies in the memory of that end's inward ring.
#[derive(Clone, Copy)]
struct Page(u8);

impl Page {
    /// The same page as the other end names it.
    fn mirrored(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// The slots that the reader has finished with, and the pages that it has given back. Both counts wrap.
#[derive(Clone, Copy, Default)]
struct Credit {
    slots: u32,
    pages: u32,
}

/// What one end knows of one direction.
struct Ring {
    memory: Span,
    slot: u32,
    /// The page that is being filled or read, and the room that is left in it.
    page: Option<Page>,
    room: Span,
    /// The latest that this end has published, or has read.
    credit: Credit,
}

impl Ring {
    fn new(memory: Span) -> Self {
        assert!(memory.as_ptr().addr().is_multiple_of(Arena::LINE) && (memory.len() - DATA_START).is_power_of_two());
        Self { memory, slot: 0, page: None, room: Span::EMPTY, credit: Credit::default() }
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the credit and the headers are aligned words of the ring, and both ends access them only atomically.
        unsafe { AtomicU64::from_ptr(self.memory.slice(offset, size_of::<u64>()).as_ptr().cast()) }
    }

    #[inline]
    fn published_credit(&self) -> &AtomicU64 {
        self.word(0)
    }

    /// Names the page that was given back after so many others. The writer reads it before it can have used that page.
    #[inline]
    fn given_back(&self, count: u32) -> &AtomicU8 {
        // SAFETY: it is a byte of the credit, which both ends access only atomically.
        unsafe { AtomicU8::from_ptr(self.memory.slice(size_of::<u64>() + count as usize % MOST_PAGES, 1).as_ptr()) }
    }

    #[inline]
    fn slot_offset(&self) -> usize {
        SLOTS_START + (self.slot % SLOTS) as usize * SLOT_BYTES
    }

    /// How often the circle of slots has been started. It tells a new header from the one before, or from zeros.
    #[inline]
    fn lap(&self) -> u8 {
        (self.slot / SLOTS + 1) as u8
    }

    /// Where the next fragment's data lies, unless it starts a page.
    #[inline]
    fn locate(&self, len: usize) -> Option<Span> {
        if fits_slot(len) {
            return Some(self.memory.slice(self.slot_offset() + HEADER_BYTES, len));
        }
        (len <= self.room.len()).then(|| self.room.slice(0, len))
    }

    /// Passes over a fragment, whose page has been started.
    #[inline]
    fn advance(&mut self, len: usize) {
        self.slot = self.slot.wrapping_add(1);
        if !fits_slot(len) {
            let used = len.next_multiple_of(Arena::LINE);
            self.room = self.room.slice(used, self.room.len() - used);
        }
    }
}

#[inline]
fn fits_slot(len: usize) -> bool {
    len <= SLOT_BYTES - HEADER_BYTES
}

/// One end of both rings.
pub struct Rings {
    outward: Ring,
    inward: Ring,
    page_bytes: usize,
    /// The free pages of the outward direction that this end has read last, the latest at the end, and the others.
    warm: Vec<Page>,
    cold: Vec<Page>,
    /// Wakes the other end, if that may be parked.
    bell: Option<Bell>,
}

impl Rings {
    /// Each memory must start zeroed, on a cache line, and be [`ring_bytes`] long.
    pub fn new(outward: Span, inward: Span, bell: Option<Bell>) -> Self {
        let capacity = outward.len() - DATA_START;
        let page_bytes = (capacity / FEWEST_PAGES).min(LARGEST_PAGE_BYTES);
        let cold = Vec::from_iter((0..capacity / page_bytes).map(|number| Page(2 * number as u8)));
        let (outward, inward) = (Ring::new(outward), Ring::new(inward));
        Self { outward, inward, page_bytes, warm: Vec::with_capacity(cold.len()), cold, bell }
    }

    /// The bytes of one direction's pages.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.outward.memory.len() - DATA_START
    }

    #[inline]
    pub fn largest_fragment(&self) -> usize {
        self.page_bytes
    }

    /// Those of the outward and of the inward ring.
    pub fn tables_of_offers(&self) -> [Span; 2] {
        [&self.outward, &self.inward].map(|ring| ring.memory.slice(CREDIT_BYTES, TABLE_BYTES))
    }

    #[inline]
    fn span_of(&self, Page(name): Page) -> Span {
        let ring = if name & 1 == 0 { &self.outward } else { &self.inward };
        ring.memory.slice(DATA_START + usize::from(name / 2) * self.page_bytes, self.page_bytes)
    }

    /// Learns how far the other end has read, and takes the pages that it has given back.
    fn read_credit(&mut self) {
        let Self { outward, cold, .. } = self;
        let word = outward.published_credit().load(Ordering::Acquire);
        outward.credit.slots = (word >> u32::BITS) as u32;
        while outward.credit.pages != word as u32 {
            cold.push(Page(outward.given_back(outward.credit.pages).load(Ordering::Relaxed)));
            outward.credit.pages = outward.credit.pages.wrapping_add(1);
        }
    }

    /// Writes a fragment, which is no larger than [`Rings::largest_fragment`], and says whether there was room.
    #[inline]
    pub fn push(&mut self, Fragment { id, kind, data }: Fragment) -> bool {
        self.push_with(id, kind, data.len(), |target| target.copy_from(data))
    }

    /// The same for a fragment that `fill` writes in place.
    #[inline(always)]
    pub fn push_with(&mut self, id: u32, kind: Kind, len: usize, fill: impl FnOnce(Span)) -> bool {
        let has_slot = |ring: &Ring| ring.slot.wrapping_sub(ring.credit.slots) < SLOTS;
        if !has_slot(&self.outward) {
            self.read_credit();
            if !has_slot(&self.outward) {
                return false;
            }
        }
        let Some(target) = self.outward.locate(len).or_else(|| Some(self.start_page()?.slice(0, len))) else {
            return false;
        };
        fill(target);
        let ring = &mut self.outward;
        let header = u64::from(id) << ID_SHIFT
            | (len as u64) << LENGTH_SHIFT
            | ring.page.map_or(0, |page| u64::from(page.mirrored().0)) << PAGE_SHIFT
            | (kind as u64) << KIND_SHIFT
            | u64::from(ring.lap());
        ring.word(ring.slot_offset()).store(header, Ordering::Release);
        ring.advance(len);
        self.bell.iter().for_each(Bell::ring);
        // A store that has to fetch its line holds up all later ones. The reader polls only the very next slot.
        if ring.slot.wrapping_sub(ring.credit.slots) + SLOTS_AHEAD < SLOTS {
            let ahead = SLOTS_START + (ring.slot.wrapping_add(SLOTS_AHEAD) % SLOTS) as usize * SLOT_BYTES;
            prefetch_for_writing(ring.memory.as_ptr().wrapping_add(ahead));
        }
        true
    }

    /// Goes on to a free page, if there is one.
    fn start_page(&mut self) -> Option<Span> {
        if self.warm.is_empty() && self.cold.is_empty() {
            self.read_credit();
        }
        let page = self.warm.pop().or_else(|| self.cold.pop())?;
        (self.outward.page, self.outward.room) = (Some(page), self.span_of(page));
        Some(self.outward.room)
    }

    /// The oldest fragment. Its data stays as it is until [`Rings::pop`].
    #[inline]
    pub fn peek(&self) -> Option<Fragment> {
        let header = self.inward.word(self.inward.slot_offset()).load(Ordering::Acquire);
        if header as u8 != self.inward.lap() {
            return None;
        }
        let len = (header as u32 >> LENGTH_SHIFT) as usize;
        let data = self.inward.locate(len).unwrap_or_else(|| self.span_of(page_in(header)).slice(0, len));
        let kind = [Kind::Part, Kind::Last, Kind::Offer, Kind::Offer][(header >> KIND_SHIFT & 3) as usize];
        Some(Fragment { id: (header >> ID_SHIFT) as u32, kind, data })
    }

    /// Ends the use of the fragment that [`Rings::peek`] returned. Room goes back to the writer in batches, since a writer
    /// that waits for it takes the credit's line away each time.
    #[inline]
    pub fn pop(&mut self, Fragment { data, .. }: Fragment) {
        let given_back = self.inward.credit.pages;
        if self.inward.locate(data.len()).is_none() {
            self.finish_page();
            let page = page_in(self.inward.word(self.inward.slot_offset()).load(Ordering::Relaxed));
            (self.inward.page, self.inward.room) = (Some(page), self.span_of(page));
        }
        self.inward.advance(data.len());
        if self.inward.page.is_some() && self.inward.room.len() == 0 {
            self.finish_page();
        }
        let ring = &mut self.inward;
        if ring.slot.wrapping_sub(ring.credit.slots) >= SLOTS / 4 || ring.credit.pages != given_back {
            ring.credit.slots = ring.slot;
            let word = u64::from(ring.credit.slots) << u32::BITS | u64::from(ring.credit.pages);
            ring.published_credit().store(word, Ordering::Release);
            self.bell.iter().for_each(Bell::ring);
        }
    }

    /// Gives back the page that has been read, or a cold one in its place. The next credit publishes that.
    fn finish_page(&mut self) {
        let Some(read) = self.inward.page.take() else { return };
        if self.cold.is_empty() {
            self.read_credit();
        }
        let given = self.cold.pop().inspect(|_| self.warm.push(read)).unwrap_or(read);
        self.inward.given_back(self.inward.credit.pages).store(given.mirrored().0, Ordering::Relaxed);
        self.inward.credit.pages = self.inward.credit.pages.wrapping_add(1);
    }
}

#[inline]
fn page_in(header: u64) -> Page {
    Page((header as u16 >> PAGE_SHIFT) as u8)
}

#[inline(always)]
fn prefetch_for_writing(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch of any address is harmless, and a processor that lacks this one ignores it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Each end pushes or pops at random, in phases that favour one of them, beside a queue of vectors.
    #[test]
    fn fragments_arrive_whole_and_neither_direction_loses_room_to_the_other() {
        for ranks in [2, 64, 1024] {
            let arenas = [(); 2].map(|()| Arena::new(ring_bytes(ranks) as u64, "a ring").unwrap());
            let mut ends = [0, 1].map(|own| Rings::new(arenas[own].span(), arenas[1 - own].span(), None));
            let mut queues = [VecDeque::new(), VecDeque::new()];
            for step in 0..20_000_u32 {
                let draw = |what: u32, limit: usize| goalc_base::digest(&(step, what)) as usize % limit;
                let action = if draw(0, 3) == 0 { step as usize / 300 % 4 } else { draw(1, 4) };
                let (own, end) = (action % 2, &mut ends[action % 2]);
                if action < 2 {
                    let largest = end.largest_fragment();
                    let len = [draw(2, 200), draw(2, largest), largest / 2, largest][draw(3, 4)];
                    let bytes = Vec::from_iter((0..len).map(|place| (place as u32 ^ step) as u8));
                    let has_room = Span::lend(&bytes, |data| end.push(Fragment { id: step, kind: Kind::Last, data }));
                    assert!(has_room || queues[own].len() >= FEWEST_PAGES - 1, "step {step}");
                    queues[own].extend(has_room.then_some((step, bytes)));
                } else {
                    let found = end.peek().map(|fragment| {
                        let mut bytes = Vec::new();
                        fragment.data.append_to(&mut bytes);
                        end.pop(fragment);
                        (fragment.id, bytes)
                    });
                    assert!(found == queues[1 - own].pop_front(), "step {step}");
                }
            }
        }
    }
}
