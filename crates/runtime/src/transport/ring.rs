//! A lock-free queue of message fragments in shared memory, with one writer and one reader.
//!
//! Its memory has four parts:
//!
//! - the credit, a word in which the reader publishes how far it has come;
//! - the writer's table of offers, for `single_copy`;
//! - a circle of slots, one for each fragment, each starting with a header word;
//! - a circle of data, for the fragments that do not fit in their slots. Both ends work out the same places in it.
//!
//! The reader polls the next slot's header, and not a shared counter, so a small fragment costs one cache miss. The writer
//! reads the credit only when the ring seems full. That is the method of Giacomoni, Moseley and Vachharajani,
//! "FastForward for Efficient Pipeline Parallelism", 2008, for the reader, with a cached index for the writer.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};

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

/// The data circles of one rank's inward rings take about this many bytes together, within the limits below.
const DATA_BYTES_PER_RANK: usize = 4 << 20;
/// Enough for several fragments at once.
const SMALLEST_DATA_BYTES: usize = 16 << 10;
/// Small enough to stay in a second-level cache.
const LARGEST_DATA_BYTES: usize = 128 << 10;

// A header has, from its lowest bit: 8 bits of lap, 2 for the fragment's kind, 22 of length and 32 of id.
const KIND_SHIFT: u32 = 8;
const LENGTH_SHIFT: u32 = 10;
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

/// Slots and data bytes so far, both of which wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    slot: u32,
    byte: u32,
}

impl Position {
    #[inline]
    fn to_word(self) -> u64 {
        u64::from(self.slot) << u32::BITS | u64::from(self.byte)
    }

    #[inline]
    fn from_word(word: u64) -> Self {
        Self { slot: (word >> u32::BITS) as u32, byte: word as u32 }
    }
}

/// One end of a ring.
pub struct Ring {
    memory: Span,
    position: Position,
    /// How far the writer knows the reader to have come.
    credit: Position,
    /// Wakes the other end, if that may be parked.
    bell: Option<Bell>,
}

impl Ring {
    /// The memory must start zeroed, on a cache line, and be [`ring_bytes`] long.
    pub fn new(memory: Span, bell: Option<Bell>) -> Self {
        assert!(memory.as_ptr().addr().is_multiple_of(Arena::LINE) && (memory.len() - DATA_START).is_power_of_two());
        Self { memory, position: Position::default(), credit: Position::default(), bell }
    }

    /// The bytes of the data circle.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.memory.len() - DATA_START
    }

    /// A fragment of this size fits even after the largest gap at the circle's end, and whatever credit is still to come.
    #[inline]
    pub fn largest_fragment(&self) -> usize {
        self.capacity() / 4
    }

    pub fn table_of_offers(&self) -> Span {
        self.memory.slice(CREDIT_BYTES, TABLE_BYTES)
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

    #[inline]
    fn slot_offset(&self) -> usize {
        SLOTS_START + (self.position.slot % SLOTS) as usize * SLOT_BYTES
    }

    /// How often the circle of slots has been started. It tells a new header from the one before, or from zeros.
    #[inline]
    fn lap(&self) -> u8 {
        (self.position.slot / SLOTS + 1) as u8
    }

    /// Where the next fragment's data lies, and the position after it.
    #[inline]
    fn locate(&self, len: usize) -> (Span, Position) {
        let slot = self.position.slot.wrapping_add(1);
        let mut byte = self.position.byte;
        if len <= SLOT_BYTES - HEADER_BYTES {
            return (self.memory.slice(self.slot_offset() + HEADER_BYTES, len), Position { slot, byte });
        }
        let capacity = self.capacity();
        let mut offset = byte as usize & (capacity - 1);
        if offset + len > capacity {
            // A fragment is never split, so the rest of the circle stays unused this time round.
            byte = byte.wrapping_add((capacity - offset) as u32);
            offset = 0;
        }
        let byte = byte.wrapping_add(len.next_multiple_of(Arena::LINE) as u32);
        (self.memory.slice(DATA_START + offset, len), Position { slot, byte })
    }

    /// Writes a fragment, which is no larger than [`Ring::largest_fragment`], and says whether there was room.
    #[inline]
    pub fn push(&mut self, Fragment { id, kind, data }: Fragment) -> bool {
        self.push_with(id, kind, data.len(), |target| target.copy_from(data))
    }

    /// The same for a fragment that `fill` writes in place.
    #[inline(always)]
    pub fn push_with(&mut self, id: u32, kind: Kind, len: usize, fill: impl FnOnce(Span)) -> bool {
        let (target, next) = self.locate(len);
        let capacity = self.capacity();
        let fits = |read: Position| {
            next.slot.wrapping_sub(read.slot) <= SLOTS && next.byte.wrapping_sub(read.byte) as usize <= capacity
        };
        if !fits(self.credit) {
            self.credit = Position::from_word(self.published_credit().load(Ordering::Acquire));
            if !fits(self.credit) {
                return false;
            }
        }
        fill(target);
        let header = u64::from(id) << ID_SHIFT
            | (len as u64) << LENGTH_SHIFT
            | (kind as u64) << KIND_SHIFT
            | u64::from(self.lap());
        self.word(self.slot_offset()).store(header, Ordering::Release);
        self.position = next;
        self.bell.iter().for_each(Bell::ring);
        // A store that has to fetch its line holds up all later ones. The reader polls only the very next slot.
        if next.slot.wrapping_sub(self.credit.slot) + SLOTS_AHEAD < SLOTS {
            let ahead = SLOTS_START + (next.slot.wrapping_add(SLOTS_AHEAD) % SLOTS) as usize * SLOT_BYTES;
            prefetch_for_writing(self.memory.as_ptr().wrapping_add(ahead));
        }
        true
    }

    /// The oldest fragment. Its data stays as it is until [`Ring::pop`].
    #[inline]
    pub fn peek(&self) -> Option<Fragment> {
        let header = self.word(self.slot_offset()).load(Ordering::Acquire);
        if header as u8 != self.lap() {
            return None;
        }
        let (data, _) = self.locate((header as u32 >> LENGTH_SHIFT) as usize);
        let kind = [Kind::Part, Kind::Last, Kind::Offer, Kind::Offer][(header >> KIND_SHIFT & 3) as usize];
        Some(Fragment { id: (header >> ID_SHIFT) as u32, kind, data })
    }

    /// Ends the use of the fragment that [`Ring::peek`] returned. Room goes back to the writer in batches, since a writer
    /// that waits for it takes the credit's line away each time.
    #[inline]
    pub fn pop(&mut self, fragment: Fragment) {
        (_, self.position) = self.locate(fragment.data.len());
        let Position { slot, byte } = self.position;
        if slot.wrapping_sub(self.credit.slot) >= SLOTS / 4
            || byte.wrapping_sub(self.credit.byte) as usize >= self.capacity() / 8
        {
            self.credit = self.position;
            self.published_credit().store(self.position.to_word(), Ordering::Release);
            self.bell.iter().for_each(Bell::ring);
        }
    }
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
