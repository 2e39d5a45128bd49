//! A thread that finishes started runs while the caller computes, for `Options::progress_thread`.
//!
//! It shares the scheduler with the caller under a lock, and is parked while no run is live.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use goalc_base::{Error, Result};

use super::handle::lock;
use super::scheduler::Scheduler;

/// The sleep between polls is halved when something has moved, down to about the cost of a context switch.
const SHORTEST_SLEEP: Duration = Duration::from_micros(10);
/// It is doubled when nothing has, so that a long wait takes next to no processor time from the caller.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

pub struct ProgressThread {
    must_stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl ProgressThread {
    pub fn spawn(scheduler: Arc<Mutex<Scheduler>>) -> Result<Self> {
        let must_stop = Arc::new(AtomicBool::new(false));
        let stops = must_stop.clone();
        let thread = thread::Builder::new().name("goalc progress".into()).spawn(move || drive(&scheduler, &stops));
        let thread = thread.map_err(|cause| Error::failed(format!("cannot start the progress thread: {cause}")))?;
        Ok(Self { must_stop, thread: Some(thread) })
    }

    /// Tells it that a run has started.
    pub fn wake(&self) {
        if let Some(handle) = &self.thread {
            handle.thread().unpark();
        }
    }
}

fn drive(scheduler: &Mutex<Scheduler>, must_stop: &AtomicBool) {
    let mut sleep = SHORTEST_SLEEP;
    while !must_stop.load(Ordering::Acquire) {
        let mut scheduler = lock(scheduler);
        let has_live_runs = scheduler.live_runs().next().is_some();
        // A failure stays in the scheduler, where the caller's next test or wait finds it.
        let has_moved = has_live_runs && scheduler.advance().unwrap_or(false);
        drop(scheduler);
        sleep = if has_moved { sleep / 2 } else { sleep * 2 }.clamp(SHORTEST_SLEEP, LONGEST_SLEEP);
        if has_live_runs {
            thread::park_timeout(sleep);
        } else {
            thread::park();
            sleep = SHORTEST_SLEEP;
        }
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        self.must_stop.store(true, Ordering::Release);
        self.wake();
        self.thread.take().map(JoinHandle::join);
    }
}
