//! The steps that may start. Steps are numbered by urgency, so the lowest goes first.

/// A bit for each step, and a bit for each word of those.
#[derive(Clone)]
pub struct Ready {
    words: Box<[u64]>,
    summary: Box<[u64]>,
    len: u32,
}

impl Ready {
    pub fn new(steps: usize) -> Self {
        Self { words: vec![0; steps.div_ceil(64)].into(), summary: vec![0; steps.div_ceil(64 * 64)].into(), len: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn insert(&mut self, step: u32) {
        let word = step as usize / 64;
        self.words[word] |= 1 << (step % 64);
        self.summary[word / 64] |= 1 << (word % 64);
        self.len += 1;
    }

    #[inline]
    pub fn pop(&mut self) -> Option<u32> {
        self.len = self.len.checked_sub(1)?;
        let group = self.summary.iter().position(|&bits| bits != 0)?;
        let word = group * 64 + self.summary[group].trailing_zeros() as usize;
        let bits = self.words[word];
        self.words[word] = bits & (bits - 1);
        self.summary[group] ^= u64::from(bits.is_power_of_two()) << (word % 64);
        Some(word as u32 * 64 + bits.trailing_zeros())
    }
}
