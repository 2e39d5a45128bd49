//! Where work runs: on the calling thread if it is brief, and otherwise on a pool, without the GIL, until Ctrl-C.
//!
//! rayon's global pool is never started, because a forked child would wait for its threads for ever.

use std::sync::{Mutex, PoisonError};

use goalc::Result;
use goalc::tensor::Workers;
use pyo3::prelude::*;

use crate::error::exception;

/// Up to this many multiply-adds or entries take about a millisecond at most, and do not repay a hand-over.
const BRIEF: f64 = 65_536.0;
const MOST_IDLE_POOLS: usize = 8;

struct Idle {
    process: u32,
    threads: usize,
    workers: Workers,
}

/// Each call has a pool to itself, so that Ctrl-C stops no other. The lock is taken only with the GIL.
static IDLE: Mutex<Vec<Idle>> = Mutex::new(Vec::new());

thread_local! {
    static ALONE: Option<rayon::ThreadPool> =
        rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build().ok();
}

/// Runs brief work on this thread alone.
pub fn here<T>(work: impl FnOnce() -> Result<T>) -> PyResult<T> {
    ALONE.with(|_| work()).map_err(exception)
}

/// Runs work on so many threads, or for 0 on one for each core.
pub fn apart<T: Send + 'static>(
    py: Python<'_>,
    threads: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let (process, lock) = (std::process::id(), || IDLE.lock().unwrap_or_else(PoisonError::into_inner));
    let mut idle = lock();
    // A forked child has its parent's pools without their threads, and must not even drop them.
    idle.extract_if(.., |pool| pool.process != process).for_each(std::mem::forget);
    let known = idle.iter().rposition(|pool| pool.threads == threads).map(|place| idle.remove(place).workers);
    drop(idle);

    let (mut workers, mut signal) = (known.unwrap_or_else(|| Workers::new(threads)), Ok(()));
    let is_interrupted = || {
        signal = Python::attach(|py| py.check_signals());
        signal.is_err()
    };
    let result = py.detach(|| workers.run(work, is_interrupted));

    let mut idle = lock();
    idle.push(Idle { process, threads, workers });
    if idle.len() > MOST_IDLE_POOLS {
        idle.remove(0);
    }
    signal.and(result.map_err(exception))
}

/// [`here`] or [`apart`], as suits so many multiply-adds or entries.
pub fn by_size<T: Send + 'static>(
    py: Python<'_>,
    size: f64,
    threads: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    if size <= BRIEF { here(work) } else { apart(py, threads, work) }
}
