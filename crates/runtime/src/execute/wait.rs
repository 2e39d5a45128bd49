//! What a rank does while nothing moves.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use goalc_base::{Error, Result};

use super::executable::Work;
use super::handle::Handle;
use super::scheduler::{Engine, check_deadline};

/// Idle turns between looks at the clock, when the rank has a processor to itself.
const SPINS: u32 = 128;
/// After this long the limit on messages in flight is doubled, since it may be what blocks the way.
const RELIEF: Duration = Duration::from_micros(200);
/// After this long, waking late from a nap adds less than a percent.
const DROWSY: Duration = Duration::from_millis(20);
const NAP: Duration = Duration::from_micros(50);
/// After this long a wait without a timeout earns a warning.
const SUSPICIOUS: Duration = Duration::from_secs(30);

thread_local! {
    /// The engine of each of this thread's started runs. MPI does not advance them, so every wait must.
    pub static STARTED: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

/// How long nothing has moved.
pub struct Stall {
    is_crowded: bool,
    idle_turns: u32,
    since: Option<Instant>,
    /// A peer that had ended at the last look. What it wrote before may not have been seen then.
    missing: Option<u32>,
    may_warn: bool,
}

impl Stall {
    pub fn new(is_crowded: bool, may_warn: bool) -> Self {
        Self { is_crowded, idle_turns: 0, since: None, missing: None, may_warn }
    }

    #[inline]
    pub fn reset(&mut self) {
        (self.idle_turns, self.since, self.missing) = (0, None, None);
    }
}

impl Engine {
    /// Drives every live run until `is_over` holds.
    #[inline]
    pub fn wait(&mut self, mut is_over: impl FnMut(&mut Self) -> Result<bool>) -> Result<()> {
        loop {
            let has_moved = self.turn()?;
            if is_over(self).map_err(|error| self.fail(error))? {
                self.traffic.transport.after_wait();
                return Ok(());
            } else if !has_moved {
                self.pause()?;
            }
        }
    }

    /// Does all that can be done without waiting, and says whether that was anything.
    pub fn advance(&mut self) -> Result<bool> {
        let mut has_moved = false;
        while self.turn()? {
            has_moved = true;
        }
        self.attend().map(|_| has_moved).map_err(|error| self.fail(error))
    }

    #[inline]
    fn pause(&mut self) -> Result<()> {
        self.stall.idle_turns = self.stall.idle_turns.wrapping_add(1);
        if !self.stall.is_crowded && !self.stall.idle_turns.is_multiple_of(SPINS) {
            std::hint::spin_loop();
            return Ok(());
        }
        let stalled = self.attend().map_err(|error| self.fail(error))?;
        if advance_others() || stalled < DROWSY {
            if self.stall.is_crowded || stalled > RELIEF {
                std::thread::yield_now();
            }
        } else {
            std::thread::sleep(NAP);
        }
        Ok(())
    }

    /// Looks for failures, and for reasons why nothing moves. Returns how long nothing has.
    #[cold]
    fn attend(&mut self) -> Result<Duration> {
        self.traffic.transport.attend()?;
        self.live_runs().try_for_each(check_deadline)?;
        let stalled = self.stall.since.get_or_insert_with(Instant::now).elapsed();
        if stalled > RELIEF && self.traffic.is_at_limit() {
            self.traffic.limit *= 2;
            self.stall.reset();
        } else if let Some(peer) = self.stall.missing {
            return Err(Error::failed(format!("rank {} waits for rank {peer}, which has ended", self.rank)));
        } else if stalled > DROWSY {
            let works =
                self.live_runs().flat_map(|run| run.progress.under_way().map(|step| &run.program.steps[step].work));
            let mut peers = works.filter_map(|work| {
                if let Work::Send(post) | Work::Receive(post, _) = work { Some(post.peer) } else { None }
            });
            let missing = peers.find(|&peer| self.traffic.transport.has_left(peer));
            drop(peers);
            self.stall.missing = missing;
        }
        if stalled > SUSPICIOUS && std::mem::take(&mut self.stall.may_warn) {
            let (rank, advice) = (self.rank, "if one has stalled, only a timeout ends the job");
            tracing::warn!("rank {rank} has waited {SUSPICIOUS:?} for other ranks: {advice}");
        }
        Ok(stalled)
    }
}

/// Advances the engines that are not in use, which leaves out the one that waits. Their failures stay with them.
pub fn advance_others() -> bool {
    let advance = |engine: &Handle| engine.try_get().is_some_and(|mut engine| engine.advance().unwrap_or(false));
    // A kernel may start runs of its own, so the list is not borrowed while one advances.
    // The list is gone when a C program's exit handler makes a last collective.
    let listed = |position: usize| STARTED.try_with(|started| started.borrow().get(position).cloned()).ok().flatten();
    let engines = (0..).map_while(listed);
    engines.filter(advance).count() > 0
}
