//! Where work runs: on the calling thread if it is brief, and otherwise on a pool, without the GIL, until Ctrl-C.
//!
//! rayon's global pool is never started, because a forked child would wait for its threads for ever.

use std::sync::{LazyLock, Mutex, PoisonError};

use goalc::Result;
use goalc::tensor::Workers;
use pyo3::prelude::*;

use crate::error::exception;

/// Up to this many multiply-adds or entries take about a millisecond at most, too little to hand to a pool.
const MOST_INLINE_WORK: f64 = 65_536.0;
/// Up to this many end about as soon as a pool would notice Ctrl-C.
const MOST_UNINTERRUPTED_WORK: f64 = 100.0 * MOST_INLINE_WORK;
/// The work of a second, for work whose time is predicted.
pub const WORK_PER_SECOND: f64 = 1000.0 * MOST_INLINE_WORK;
/// So many multiply-adds of dense operands take as long as one of those.
pub const DENSE_SPEEDUP: f64 = 32.0;
/// Pools are kept for later calls. This many serve a few Python threads that each use a few thread counts.
const MOST_IDLE_POOLS: usize = 8;

struct IdlePool {
    process: u32,
    threads: usize,
    workers: Workers,
}

/// Each call has a pool to itself, so that Ctrl-C stops no other. The lock is taken only with the GIL.
static IDLE: Mutex<Vec<IdlePool>> = Mutex::new(Vec::new());

thread_local! {
    /// Makes this thread a pool of one, so that parallel loops on it do not start the global pool.
    static OWN_POOL: Option<rayon::ThreadPool> =
        rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build().ok();
}

/// Runs brief work on this thread alone.
pub fn inline<T>(work: impl FnOnce() -> Result<T>) -> PyResult<T> {
    OWN_POOL.with(|_| work()).map_err(exception)
}

/// Runs work that only queues kernels on a GPU, or waits for them, on this thread without the GIL.
pub fn queued<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| OWN_POOL.with(|_| work())).map_err(exception)
}

/// Runs work on so many threads, or for 0 on one for each core.
pub fn on_pool<T: Send + 'static>(
    py: Python<'_>,
    threads: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    crate::warnings::forward();
    let process = std::process::id();
    let lock = || IDLE.lock().unwrap_or_else(PoisonError::into_inner);
    let mut idle = lock();
    // A forked child has its parent's pools without their threads, and must not even drop them.
    idle.extract_if(.., |pool| pool.process != process).for_each(std::mem::forget);
    let known = idle.iter().rposition(|pool| pool.threads == threads).map(|place| idle.remove(place).workers);
    drop(idle);

    let mut workers = known.unwrap_or_else(|| Workers::new(threads));
    let mut signal = Ok(());
    let is_interrupted = || {
        signal = Python::attach(|py| py.check_signals());
        signal.is_err()
    };
    let result = py.detach(|| workers.run(work, is_interrupted));

    let mut idle = lock();
    idle.push(IdlePool { process, threads, workers });
    if idle.len() > MOST_IDLE_POOLS {
        idle.remove(0);
    }
    signal.and(result.map_err(exception))
}

/// [`inline`] or [`on_pool`], as suits so many multiply-adds or entries.
pub fn by_size<T: Send + 'static>(
    py: Python<'_>,
    size: f64,
    threads: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    if size <= MOST_INLINE_WORK {
        inline(work)
    } else if size <= MOST_UNINTERRUPTED_WORK && is_one(threads) {
        // Handing it to the one thread of a pool would only move the operands to another core's cache.
        crate::warnings::forward();
        py.detach(|| OWN_POOL.with(|_| work())).map_err(exception)
    } else {
        on_pool(py, threads, work)
    }
}

/// Whether a pool would have one thread. For 0, rayon asks the environment and then the system.
fn is_one(threads: usize) -> bool {
    static DEFAULT: LazyLock<Option<usize>> = LazyLock::new(|| {
        let chosen = std::env::var("RAYON_NUM_THREADS").ok().and_then(|count| count.parse().ok());
        chosen.filter(|&count| count > 0).or_else(|| std::thread::available_parallelism().ok().map(usize::from))
    });
    threads == 1 || threads == 0 && *DEFAULT == Some(1)
}

/// [`queued`] for work on tensors that lie on a GPU, and otherwise [`by_size`].
pub fn by_place<T: Send + 'static>(
    py: Python<'_>,
    is_on_gpu: bool,
    size: f64,
    threads: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    if is_on_gpu { queued(py, work) } else { by_size(py, size, threads, work) }
}
