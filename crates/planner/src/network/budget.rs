//! The search's budget: a length of time or, for repeatable results, an amount of work.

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

    /// The fraction that has been used, from 0 to 1 and beyond. Every loop of the search asks, so this is also where an
    /// interrupt is noticed.
    pub fn used(&self) -> f64 {
        goalc_tensor::workers::poll();
        match *self {
            Self::Clock { start, length } => start.elapsed().as_secs_f64() / length.as_secs_f64().max(1e-9),
            Self::Work { done, total } => done as f64 / total.max(1) as f64,
        }
    }
}
