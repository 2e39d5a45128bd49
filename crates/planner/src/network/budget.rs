//! How much of the search is left, by the clock or, for repeatable results, by a count of work.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub(super) enum Budget {
    Clock {
        start: Instant,
        length: Duration,
    },
    /// One unit is about the work of trying one rotation.
    Work {
        done: u64,
        total: u64,
    },
}

impl Budget {
    pub fn spend(&mut self, units: usize) {
        if let Self::Work { done, .. } = self {
            *done += units as u64;
        }
    }

    /// From 0 at the start to 1 at the end.
    pub fn used(&self) -> f64 {
        goalc_tensor::workers::poll();
        match *self {
            Self::Clock { start, length } => start.elapsed().as_secs_f64() / length.as_secs_f64().max(1e-9),
            Self::Work { done, total } => done as f64 / total.max(1) as f64,
        }
    }
}
