//! A queue of message fragments in shared memory, with one writer and one reader.
//!
//! It is a line of credit, a circle of slots and a circle of data. A small fragment lies in its slot, so that it costs
//! one cache line. The others lie in the data circle, at places that both ends work out alike.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};

use crate::memory::{Arena, Span};

/// Two lines, because processors fetch them in pairs.
const CREDIT_BYTES: usize = 128;
const SLOTS: u32 = 64;
const SLOT_BYTES: usize = 128;
const HEADER_BYTES: usize = 8;
const DATA_START: usize = CREDIT_BYTES + SLOTS as usize * SLOT_BYTES;

/// The size of each ring when that many ranks share memory. A rank's rings take a few MiB, however many they are.
pub fn ring_bytes(ranks: usize) -> usize {
    DATA_START + ((4 << 20) / ranks.next_power_of_two()).clamp(16 << 10, 128 << 10)
}

/// A part of a message.
#[derive(Clone, Copy)]
pub struct Fragment {
    pub id: u32,
    pub is_last: bool,
    pub data: Span,
}

/// Slots and data bytes so far, both of which wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    slot: u32,
    byte: u32,
}

/// One end of a ring.
pub struct Ring {
    memory: Span,
    position: Position,
    /// For the writer: how far the reader is known to have come.
    credit: Position,
}

impl Ring {
    /// The memory must start zeroed, on a cache line, and be [`ring_bytes`] long.
    pub fn new(memory: Span) -> Self {
        assert!(memory.as_ptr().addr().is_multiple_of(Arena::LINE) && (memory.len() - DATA_START).is_power_of_two());
        Self { memory, position: Position::default(), credit: Position::default() }
    }

    pub fn capacity(&self) -> usize {
        self.memory.len() - DATA_START
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the credit and the headers are aligned words of the ring, and both ends access them only atomically.
        unsafe { AtomicU64::from_ptr(self.memory.slice(offset, 8).as_ptr().cast()) }
    }

    fn slot_offset(&self) -> usize {
        CREDIT_BYTES + (self.position.slot % SLOTS) as usize * SLOT_BYTES
    }

    /// Tells this round's header from the last round's.
    fn lap(&self) -> u8 {
        (self.position.slot / SLOTS + 1) as u8
    }

    /// Where the next fragment's data lies, and the position after it.
    #[inline]
    fn locate(&self, len: usize) -> (Span, Position) {
        let (Position { slot, mut byte }, capacity) = (self.position, self.capacity());
        let slot = slot.wrapping_add(1);
        if len <= SLOT_BYTES - HEADER_BYTES {
            return (self.memory.slice(self.slot_offset() + HEADER_BYTES, len), Position { slot, byte });
        }
        let mut offset = byte as usize & (capacity - 1);
        if offset + len > capacity {
            (byte, offset) = (byte.wrapping_add((capacity - offset) as u32), 0);
        }
        let byte = byte.wrapping_add(len.next_multiple_of(Arena::LINE) as u32);
        (self.memory.slice(DATA_START + offset, len), Position { slot, byte })
    }

    /// Writes a fragment of at most half the capacity, unless the ring is too full.
    #[inline]
    pub fn push(&mut self, Fragment { id, is_last, data }: Fragment) -> bool {
        let ((place, next), capacity) = (self.locate(data.len()), self.capacity());
        let fits = |read: Position| {
            next.slot.wrapping_sub(read.slot) <= SLOTS && next.byte.wrapping_sub(read.byte) as usize <= capacity
        };
        if !fits(self.credit) {
            let credit = self.word(0).load(Ordering::Acquire);
            self.credit = Position { slot: (credit >> 32) as u32, byte: credit as u32 };
            if !fits(self.credit) {
                return false;
            }
        }
        place.copy_from(data);
        let header = u64::from(id) << 32 | (data.len() as u64) << 9 | u64::from(is_last) << 8 | u64::from(self.lap());
        self.word(self.slot_offset()).store(header, Ordering::Release);
        self.position = next;
        true
    }

    /// The oldest fragment. Its data stays as it is until [`Ring::pop`].
    #[inline]
    pub fn peek(&self) -> Option<Fragment> {
        let header = self.word(self.slot_offset()).load(Ordering::Acquire);
        (header as u8 == self.lap()).then(|| Fragment {
            id: (header >> 32) as u32,
            is_last: header >> 8 & 1 == 1,
            data: self.locate((header as u32 >> 9) as usize).0,
        })
    }

    #[inline]
    pub fn pop(&mut self, fragment: Fragment) {
        self.position = self.locate(fragment.data.len()).1;
        self.word(0).store(u64::from(self.position.slot) << 32 | u64::from(self.position.byte), Ordering::Release);
    }
}
