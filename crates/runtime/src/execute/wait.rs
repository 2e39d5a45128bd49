//! The scheduler's blocking calls: loops that poll until a run, or an exchange of control messages, has finished.
//!
//! While one waits it also drives the started runs of this thread's other communicators, because a peer may need one of
//! those to finish before it can take part in this one.

use std::cell::RefCell;
use std::time::Instant;

use goalc_base::{Error, Result};

use super::handle::Handle;
use super::run::Run;
use super::scheduler::Scheduler;
use crate::transport::ControlMessage;

thread_local! {
    /// The scheduler of each run that this thread has started and not yet waited for.
    ///
    /// It is gone when a C program's exit handler, or the destructor of another thread-local, makes a last collective.
    /// So every access uses `try_with`, and goes on without it.
    static STARTED: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

impl Scheduler {
    /// Runs to the end, and gives the run back.
    #[inline]
    pub fn execute(&mut self, run: Box<Run>) -> Result<Box<Run>> {
        self.or_fail(|this| {
            let id = this.admit(run)?;
            this.complete(id)
        })
    }

    /// Starts a run's first messages, but none of its local work, and returns its id.
    pub fn start(&mut self, run: Box<Run>) -> Result<u32> {
        self.or_fail(|this| {
            let id = this.admit(run)?;
            this.start_messages()?;
            this.note_movement();
            Ok(id)
        })
    }

    /// Waits for a started run, and gives it back.
    pub fn finish(&mut self, id: u32) -> Result<Box<Run>> {
        self.or_fail(|this| this.complete(id))
    }

    /// Takes part in an exchange of control messages with all ranks, and returns those that were sent here.
    pub fn exchange(&mut self, messages: Vec<ControlMessage>) -> Result<Vec<ControlMessage>> {
        self.or_fail(|this| {
            this.hold_transport()?;
            this.poll()?;
            this.stall.reset();
            this.traffic.transport.start_exchange(messages);
            let started = Instant::now();
            let mut received = None;
            this.poll_until(|this| {
                received = this.traffic.transport.poll_exchange()?;
                if received.is_none() && this.timeout.is_some_and(|timeout| started.elapsed() > timeout) {
                    let cause = format!("rank {} timed out, waiting for all ranks to join an exchange", this.rank);
                    return Err(Error::failed(cause));
                }
                Ok(received.is_some())
            })?;
            this.stall.reset();
            this.release_transport();
            Ok(received.unwrap_or_default())
        })
    }

    /// Adds a run, once older ones have freed the message ids that it needs.
    #[inline]
    fn admit(&mut self, run: Box<Run>) -> Result<u32> {
        if self.live_runs().next().is_some() {
            self.poll_until(|this| Ok(this.has_ids_for(&run.executable)))?;
        }
        self.add_run(run)
    }

    #[inline]
    fn complete(&mut self, id: u32) -> Result<Box<Run>> {
        self.poll_until(|this| Ok(this.has_finished(id)))?;
        Ok(self.remove_run(id))
    }

    /// Drives every live run until `is_over` holds, and at least once.
    #[inline]
    fn poll_until(&mut self, mut is_over: impl FnMut(&mut Self) -> Result<bool>) -> Result<()> {
        loop {
            let has_moved = self.poll()?;
            if is_over(self)? {
                self.traffic.transport.after_wait();
                return Ok(());
            } else if !has_moved {
                self.idle()?;
            }
        }
    }

    #[inline]
    fn idle(&mut self) -> Result<()> {
        if self.stall.keeps_spinning() {
            std::hint::spin_loop();
        } else {
            let stalled = self.check_stall()?;
            let others_have_moved = advance_others();
            self.stall.back_off(stalled, !others_have_moved);
        }
        Ok(())
    }
}

/// Has every wait on this thread drive that scheduler too, until [`forget_started`].
pub fn remember_started(scheduler: &Handle) {
    _ = STARTED.try_with(|started| started.borrow_mut().push(scheduler.clone()));
}

/// Undoes one call of [`remember_started`].
pub fn forget_started(scheduler: &Handle) {
    _ = STARTED.try_with(|started| {
        let mut started = started.borrow_mut();
        if let Some(position) = started.iter().position(|known| known.is(scheduler)) {
            started.swap_remove(position);
        }
    });
}

/// Advances this thread's schedulers that have started runs and are not in use, and says whether anything moved.
///
/// A failure stays with its scheduler, where the next test or wait finds it.
pub fn advance_others() -> bool {
    // A kernel may start runs of its own, so the list is not borrowed while a scheduler advances.
    let listed = |position: usize| STARTED.try_with(|started| started.borrow().get(position).cloned()).ok().flatten();
    let mut has_moved = false;
    for handle in (0..).map_while(listed) {
        if let Some(mut scheduler) = handle.try_get() {
            has_moved |= scheduler.advance().unwrap_or(false);
        }
    }
    has_moved
}
