//! The steps that may start, as a priority queue.
//!
//! Lowering numbers the steps by urgency, so the lowest number goes first. That makes the queue a two-level bitmap, in
//! which inserting and popping take a few instructions and no allocation.

const WORD_BITS: usize = u64::BITS as usize;

#[derive(Clone)]
pub struct ReadySet {
    /// A bit for each step.
    words: Box<[u64]>,
    /// A bit for each of `words`, which is set unless that word is zero.
    summary: Box<[u64]>,
    len: u32,
}

impl ReadySet {
    pub fn new(steps: usize) -> Self {
        let words = steps.div_ceil(WORD_BITS);
        Self { words: vec![0; words].into(), summary: vec![0; words.div_ceil(WORD_BITS)].into(), len: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The step must not be in the set.
    #[inline]
    pub fn insert(&mut self, step: u32) {
        let word = step as usize / WORD_BITS;
        self.words[word] |= 1 << (step as usize % WORD_BITS);
        self.summary[word / WORD_BITS] |= 1 << (word % WORD_BITS);
        self.len += 1;
    }

    /// The step must be in the set.
    #[inline]
    pub fn remove(&mut self, step: u32) {
        let word = step as usize / WORD_BITS;
        self.words[word] ^= 1 << (step as usize % WORD_BITS);
        self.summary[word / WORD_BITS] ^= u64::from(self.words[word] == 0) << (word % WORD_BITS);
        self.len -= 1;
    }

    /// Takes out the most urgent step.
    #[inline]
    pub fn pop(&mut self) -> Option<u32> {
        if self.is_empty() {
            return None;
        }
        let group = self.summary.iter().position(|&bits| bits != 0)?;
        let word = group * WORD_BITS + self.summary[group].trailing_zeros() as usize;
        let step = (word * WORD_BITS) as u32 + self.words[word].trailing_zeros();
        self.remove(step);
        Some(step)
    }
}
