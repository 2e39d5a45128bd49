//! What the scheduler remembers while nothing moves, and how it backs off: spinning, then yielding, then sleeping.

use std::time::{Duration, Instant};

/// Idle polls between two looks at the clock, when the rank has a processor to itself. They take a few microseconds.
const POLLS_PER_CHECK: u32 = 128;
/// After this long, which is many message latencies, a stall is not just a message on its way. The rank yields its
/// processor, and doubles its limit on messages in flight in case that is the cause.
pub const YIELD_AFTER: Duration = Duration::from_micros(200);
/// After this long the rank sleeps between polls, since waking late then adds less than a percent to the wait.
pub const SLEEP_AFTER: Duration = Duration::from_millis(20);
/// About the shortest sleep that Linux grants by default.
const SLEEP: Duration = Duration::from_micros(50);
/// A rank that others wake looks this often for what they do not wake it for, such as a deadline.
const PARK: Duration = Duration::from_millis(100);

pub struct Stall {
    /// Whether other ranks need this rank's processor, so that it must not spin.
    is_oversubscribed: bool,
    idle_polls: u32,
    since: Option<Instant>,
    /// An awaited peer that had exited at the last check. One more poll must show that it left no message behind.
    pub exited_peer: Option<u32>,
    /// How long a stall lasts before the one warning is given, if that is still to come.
    pub warn_after: Option<Duration>,
}

impl Stall {
    pub fn new(is_oversubscribed: bool, warn_after: Option<Duration>) -> Self {
        Self { is_oversubscribed, idle_polls: 0, since: None, exited_peer: None, warn_after }
    }

    /// Something has moved.
    #[inline]
    pub fn reset(&mut self) {
        self.idle_polls = 0;
        self.since = None;
        self.exited_peer = None;
    }

    /// The polls that are worth making in a row.
    #[inline]
    pub fn polls_in_a_row(&self) -> u32 {
        if self.is_oversubscribed { 1 } else { POLLS_PER_CHECK }
    }

    /// Counts an idle poll, and says whether to poll again at once.
    #[inline]
    pub fn keeps_spinning(&mut self) -> bool {
        self.idle_polls = self.idle_polls.wrapping_add(1);
        !self.is_oversubscribed && !self.idle_polls.is_multiple_of(POLLS_PER_CHECK)
    }

    /// The time since the first call of this in the current stall.
    pub fn duration(&mut self) -> Duration {
        self.since.get_or_insert_with(Instant::now).elapsed()
    }

    /// Gives up the processor for as long as suits a stall of that duration. A rank `is_woken` if its peers ring its
    /// bell for all that it waits for.
    pub fn back_off(&self, duration: Duration, may_sleep: bool, is_woken: bool) {
        if is_woken && duration > YIELD_AFTER {
            std::thread::park_timeout(PARK);
        } else if may_sleep && duration >= SLEEP_AFTER {
            std::thread::sleep(SLEEP);
        } else if self.is_oversubscribed || duration > YIELD_AFTER {
            std::thread::yield_now();
        }
    }
}
