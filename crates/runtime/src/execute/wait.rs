//! The scheduler's blocking calls: loops that poll until a run, or an exchange of control messages, has finished.
//!
//! While one waits it also drives the started runs of this thread's other communicators, because a peer may need one of
//! those to finish before it can take part in this one.

use std::cell::RefCell;
use std::ops::ControlFlow::{self, Break, Continue};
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
    #[inline(always)]
    pub fn execute(&mut self, mut run: Box<Run>) -> Result<Box<Run>> {
        self.or_fail(
            #[inline(always)]
            |this| match this.try_in_order(&mut run, this.stall.polls_in_a_row())? {
                Break(()) => Ok(run),
                Continue(done) => this.complete_rest(run, done),
            },
        )
    }

    /// Starts a run's first messages, but none of its large local work, and returns its id.
    pub fn start(&mut self, mut run: Box<Run>) -> Result<u32> {
        self.or_fail(|this| {
            let done = this.try_in_order(&mut run, 1)?.continue_value().unwrap_or(run.executable.steps.len());
            this.start_rest(run, done)
        })
    }

    /// The same, except that a run which finishes at once is given back.
    #[inline(always)]
    pub fn start_or_finish(&mut self, mut run: Box<Run>) -> Result<ControlFlow<Box<Run>, u32>> {
        self.or_fail(|this| match this.try_in_order(&mut run, 1)? {
            Break(()) => Ok(Break(run)),
            Continue(done) => this.start_rest(run, done).map(Continue),
        })
    }

    /// [Begins](Scheduler::begin) a run, once older ones have freed the message ids that it needs. Unless that has finished
    /// it, returns how many steps are done.
    #[inline(always)]
    fn try_in_order(&mut self, run: &mut Run, polls: u32) -> Result<ControlFlow<(), usize>> {
        if !self.has_ids_for(&run.executable) {
            self.poll_for_ids(run)?;
        }
        match self.begin(run, polls) {
            done @ 1.. if done == run.executable.steps.len() => self.end_wait().map(Break),
            done => Ok(Continue(done)),
        }
    }

    #[inline(never)]
    fn complete_rest(&mut self, run: Box<Run>, done: usize) -> Result<Box<Run>> {
        let id = self.add_run(run, done)?;
        self.complete(id)
    }

    fn start_rest(&mut self, run: Box<Run>, done: usize) -> Result<u32> {
        let id = self.add_run(run, done)?;
        self.start_messages()?;
        self.note_movement();
        Ok(id)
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

    #[cold]
    fn poll_for_ids(&mut self, run: &Run) -> Result<()> {
        self.poll_until(|this| Ok(this.has_ids_for(&run.executable)))
    }

    /// A rank that always arrives last never stalls, and would otherwise never let the host's own messages move.
    #[inline(always)]
    fn end_wait(&mut self) -> Result<()> {
        if self.traffic.transport.count_wait() {
            self.hold_transport()?;
            self.traffic.transport.on_stall()?;
            self.release_transport();
        }
        Ok(())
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
                return self.end_wait();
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
            self.stall.back_off(stalled, !others_have_moved, self.waits_only_for_bell());
        }
        Ok(())
    }

    /// Neither a GPU nor another communicator rings it, and a limit on messages is raised by time.
    fn waits_only_for_bell(&self) -> bool {
        self.traffic.transport.bell(self.rank).is_some()
            && !self.traffic.is_at_limit()
            && self.live_runs().all(|run| run.streams.is_none())
            && STARTED.try_with(|started| started.borrow().is_empty()) == Ok(true)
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
