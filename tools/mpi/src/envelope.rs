//! Messages of a size that all ranks agree on beforehand, in which senders say how much they really send.
//!
//! An envelope is a header and room for a block of data. Its capacity follows the size of recent calls, so a small
//! call that repeats takes one collective on envelopes and nothing more. `transfer` uses them.

use goalc::runtime::Communicator;
use goalc::schedule::Collective;

/// Bytes of data that an envelope always has room for. With its header and the ring's, it fills one cache line.
const MIN_CAPACITY: usize = 48;
/// Bytes of a block above which a separate collective costs less than copying the data into and out of envelopes.
const MAX_CAPACITY: usize = 4 << 10;
/// Bytes that the envelopes for all ranks may hold together, which bounds what padding can waste in a call.
const MAX_TOTAL_CAPACITY: usize = 16 << 10;
/// Leading bits of a size that its capacity keeps. Padding is then below a quarter, and there are few plans to make.
const CAPACITY_BITS: u32 = 3;
/// Calls in a row that must all need less before the capacity shrinks, so that alternating sizes fit every time.
const CALLS_BEFORE_SHRINKING: u32 = 8;

/// The same bytes where each edge of a graph has an envelope, and the ranks cannot agree on a change: on one host, where
/// they fill a slot of the ring, and on several, where they cost a network less than a second message would.
const EDGE_CAPACITIES: [usize; 2] = [112, 248];

const WORD_BYTES: usize = size_of::<u64>();
/// Bits of a header for the bytes of its block, and for the words of the sender's largest.
const SIZE_BITS: u32 = 50;
const LARGEST_BITS: u32 = 12;
const MAX_LARGEST_WORDS: usize = (1 << LARGEST_BITS) - 1;
const _: () = assert!(MAX_LARGEST_WORDS * WORD_BYTES > MAX_CAPACITY);

pub fn capacity_on_edges(world: &Communicator) -> usize {
    EDGE_CAPACITIES[usize::from(world.hosts().num_hosts() > 1)]
}

/// The size of such an envelope, with its header.
pub fn bytes_on_edges(world: &Communicator) -> usize {
    capacity_on_edges(world) + WORD_BYTES
}

/// What a sender says of its whole call, in each of its envelopes.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    /// The bytes of its largest block. They travel rounded up to words, and capped above every capacity.
    pub largest: usize,
    pub is_on_gpu: bool,
    pub has_new_counts: bool,
}

impl Summary {
    #[inline(always)]
    fn to_header(self, block_bytes: usize) -> u64 {
        let largest = self.largest.div_ceil(WORD_BYTES).min(MAX_LARGEST_WORDS) as u64;
        let flags = u64::from(self.is_on_gpu) | u64::from(self.has_new_counts) << 1;
        block_bytes as u64 | (largest | flags << LARGEST_BITS) << SIZE_BITS
    }

    #[inline(always)]
    fn include(self, header: u64) -> Self {
        let largest = ((header >> SIZE_BITS) as usize & MAX_LARGEST_WORDS) * WORD_BYTES;
        let flags = header >> (SIZE_BITS + LARGEST_BITS);
        Self {
            largest: self.largest.max(largest),
            is_on_gpu: self.is_on_gpu || flags & 1 != 0,
            has_new_counts: self.has_new_counts || flags & 2 != 0,
        }
    }
}

/// The bytes of data in the envelopes of one MPI function. All ranks change it alike.
pub struct Capacity {
    pub bytes: usize,
    limit: usize,
    calls_that_needed_less: u32,
}

impl Capacity {
    pub fn new(collective: Collective, ranks: usize) -> Self {
        let blocks = if collective == Collective::Bcast { 1 } else { ranks };
        let limit = (MAX_TOTAL_CAPACITY / blocks).clamp(MIN_CAPACITY, MAX_CAPACITY);
        Self { bytes: MIN_CAPACITY, limit, calls_that_needed_less: 0 }
    }

    /// Whether a block of that many bytes can ever travel in an envelope.
    #[inline(always)]
    pub fn can_hold(&self, bytes: usize) -> bool {
        bytes <= self.limit
    }

    /// The best capacity for calls whose largest block has that many bytes.
    #[inline(always)]
    fn best_for(&self, largest: usize) -> usize {
        if largest <= MIN_CAPACITY || !self.can_hold(largest) {
            return MIN_CAPACITY;
        }
        let step = 1 << (largest.ilog2() + 1 - CAPACITY_BITS);
        (largest + step - 1) & !(step - 1)
    }

    pub fn set_for(&mut self, largest: usize) {
        self.bytes = self.best_for(largest);
    }

    /// Takes note of the largest block of a call, which all ranks must know.
    #[inline(always)]
    pub fn follow(&mut self, largest: usize) {
        let best = self.best_for(largest);
        self.calls_that_needed_less = if best < self.bytes { self.calls_that_needed_less + 1 } else { 0 };
        if best > self.bytes || self.calls_that_needed_less == CALLS_BEFORE_SHRINKING {
            self.bytes = best;
            self.calls_that_needed_less = 0;
        }
    }
}

/// Envelopes of one capacity, one after the other. The memory is kept from call to call.
#[derive(Default)]
pub struct Envelopes {
    words: Vec<u64>,
    words_each: usize,
    count: usize,
}

impl Envelopes {
    /// Makes it `count` envelopes of that capacity, whatever they hold.
    #[inline(always)]
    pub fn reshape(&mut self, count: usize, capacity: usize) {
        self.words_each = 1 + capacity / WORD_BYTES;
        self.count = count;
        if self.words.len() < count * self.words_each {
            self.words.resize(count * self.words_each, 0);
        }
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub fn bytes_for(capacity: usize) -> usize {
        (1 + capacity / WORD_BYTES) * WORD_BYTES
    }

    #[inline(always)]
    pub fn as_bytes(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.words[..self.count * self.words_each])
    }

    /// Writes an envelope's header, and returns its room for data.
    #[inline(always)]
    pub fn address(&mut self, index: usize, block_bytes: usize, summary: Summary) -> &mut [u8] {
        let envelope = &mut self.words[index * self.words_each..][..self.words_each];
        envelope[0] = summary.to_header(block_bytes);
        bytemuck::cast_slice_mut(&mut envelope[1..])
    }

    /// The bytes of the block that an envelope announces.
    #[inline(always)]
    pub fn block_bytes(&self, index: usize) -> usize {
        (self.words[index * self.words_each] & ((1 << SIZE_BITS) - 1)) as usize
    }

    pub fn block_sizes(&self) -> Vec<usize> {
        (0..self.count).map(|index| self.block_bytes(index)).collect()
    }

    /// The block in an envelope, which must have had room for it.
    #[inline(always)]
    pub fn data(&self, index: usize) -> &[u8] {
        let room = &self.words[index * self.words_each + 1..][..self.words_each - 1];
        &bytemuck::cast_slice(room)[..self.block_bytes(index)]
    }

    /// What all their senders say together.
    #[inline(always)]
    pub fn summary(&self) -> Summary {
        (0..self.count).fold(Summary::default(), |summary, index| summary.include(self.words[index * self.words_each]))
    }
}
