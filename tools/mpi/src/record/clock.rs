//! Tells a thread's computation from its time in MPI.
//!
//! Polls that find nothing are either a wait, which would last otherwise on another network, or a cost of the work that
//! they interrupt. They count as a wait if one of them in the end succeeds, before the program has done anything else.

use std::cell::Cell;
use std::time::Instant;

/// A poll takes less time than two looks at the clock, so only one in so many is timed.
const POLLS_PER_SAMPLE: u32 = 64;
/// A poll that took longer, in nanoseconds, did other work or was interrupted, and does not stand for the next.
const LONGEST_USUAL_POLL: u64 = 5000;

pub struct Clock {
    /// Whether the thread is in a call of MPI.
    pub is_inside: Cell<bool>,
    /// When it last started.
    started_at: Cell<Option<Instant>>,
    /// The nanoseconds of computation that are still to be written.
    pub computed: Cell<u64>,
    polls: Cell<u32>,
    /// The nanoseconds of the last poll that was timed.
    poll: Cell<u64>,
    /// Of the polls that have found nothing since it started: their nanoseconds, and the bits of their subjects.
    polling: Cell<u64>,
    polled: Cell<u64>,
}

/// What a poll asks about, as one of 64 bits.
#[derive(Clone, Copy)]
pub struct Subject(u64);

impl Subject {
    pub const PROBE: Self = Self(1);

    /// A loop keeps its requests in one place.
    #[inline(always)]
    pub fn requests<T>(place: *const T) -> Self {
        Self(1 << ((place.addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58))
    }
}

impl Clock {
    pub const fn new() -> Self {
        Self {
            is_inside: Cell::new(false),
            started_at: Cell::new(None),
            computed: Cell::new(0),
            polls: Cell::new(0),
            poll: Cell::new(0),
            polling: Cell::new(0),
            polled: Cell::new(0),
        }
    }

    pub fn start(&self) {
        self.started_at.set(Some(Instant::now()));
    }

    /// Ends a computation, at a call that is no poll or at a poll that has `found` its subject.
    pub fn stop(&self, found: Option<Subject>) {
        let passed = self.started_at.get().map_or(0, |then| then.elapsed().as_nanos() as u64);
        let (polling, polled) = (self.polling.take(), self.polled.take());
        let waited = if found.is_some_and(|subject| polled & subject.0 != 0) { polling } else { 0 };
        self.computed.set(self.computed.get() + passed.saturating_sub(waited));
    }

    /// The time, if the poll that is about to be made is to be timed.
    #[inline(always)]
    pub fn sample(&self) -> Option<Instant> {
        self.polls.replace(self.polls.get().wrapping_add(1)).is_multiple_of(POLLS_PER_SAMPLE).then(Instant::now)
    }

    #[inline(always)]
    pub fn note_empty_poll(&self, subject: Subject, sample: Option<Instant>) {
        let taken = sample.map(|then| then.elapsed().as_nanos() as u64);
        if let Some(taken @ ..=LONGEST_USUAL_POLL) = taken {
            self.poll.set(taken);
        }
        self.polling.set(self.polling.get() + self.poll.get());
        self.polled.set(self.polled.get() | subject.0);
    }
}
