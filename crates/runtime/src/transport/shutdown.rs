//! Lets the host shut a transport down at any time, as `MPI_Finalize` does, without a schedule using it afterwards.
//!
//! The scheduler holds a [`ShutdownGuard`] for as long as it has a run or an exchange, and whoever shuts down asks the
//! [`ShutdownSwitch`] first. This costs at most one atomic operation for each run, and nothing for each message.
#![cfg_attr(not(feature = "mpi"), expect(dead_code))]

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Weak};

use goalc_base::{Error, Result};

const IDLE: u8 = 0;
const IN_USE: u8 = 1;
const SHUT_DOWN: u8 = 2;

pub struct ShutdownGuard {
    state: Arc<AtomicU8>,
    /// Calls of `hold` that have not been released.
    holds: u32,
}

pub struct ShutdownSwitch(Weak<AtomicU8>);

/// The error of every call after the shutdown.
#[cold]
pub fn after_shutdown() -> Error {
    Error::usage("MPI has been finalised, so goalc's communicators and plans can no longer be used")
}

impl ShutdownGuard {
    pub fn new() -> (Self, ShutdownSwitch) {
        let state = Arc::new(AtomicU8::new(IDLE));
        let switch = ShutdownSwitch(Arc::downgrade(&state));
        (Self { state, holds: 0 }, switch)
    }

    /// Marks the transport as in use, unless it has been shut down.
    #[inline]
    pub fn hold(&mut self) -> Result<()> {
        if self.holds == 0 && self.state.compare_exchange(IDLE, IN_USE, Ordering::Acquire, Ordering::Relaxed).is_err() {
            return Err(after_shutdown());
        }
        self.holds += 1;
        Ok(())
    }

    /// Whether `hold` would fail. Shared memory outlives the shutdown, so its users need no more than this.
    #[inline]
    pub fn is_shut_down(&self) -> bool {
        self.state.load(Ordering::Relaxed) == SHUT_DOWN
    }

    /// Undoes a `hold` that succeeded.
    #[inline]
    pub fn release(&mut self) {
        self.holds -= 1;
        if self.holds == 0 {
            self.state.store(IDLE, Ordering::Release);
        }
    }
}

impl ShutdownSwitch {
    /// Whether its guard still exists.
    pub fn is_connected(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Makes every later `hold` fail, and says whether it did. It cannot while the transport is in use.
    pub fn try_shut_down(&self) -> bool {
        let shut = |state: Arc<AtomicU8>| state.compare_exchange(IDLE, SHUT_DOWN, Ordering::Acquire, Ordering::Relaxed);
        self.0.upgrade().map(shut) != Some(Err(IN_USE))
    }
}
