//! Threads whose work can be interrupted.
//!
//! Long loops call [`poll`], which unwinds once its thread has been told to stop. No kernel returns half a result, and
//! none needs an error path for it.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use goalc_base::{Error, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// How often the calling thread asks whether to interrupt: too quick for a person to notice.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long interrupted work has to free its memory and files. After that it is left to end by itself.
const GRACE: Duration = Duration::from_millis(500);
/// More than any host has cores. Starting far more takes minutes.
pub const MOST_THREADS: usize = 4096;
/// The stack of a worker, as large as a main thread's usually is.
const STACK_BYTES: usize = 8 << 20;

thread_local! {
    static STOP: OnceCell<Arc<AtomicBool>> = const { OnceCell::new() };
}

/// Unwinds if this thread's work has been interrupted.
pub fn poll() {
    if STOP.with(|stop| stop.get().is_some_and(|stop| stop.load(Ordering::Relaxed))) {
        resume_unwind(Box::new("interrupted"));
    }
}

/// A pool of threads on which reading, writing, planning and contracting can be interrupted.
///
/// ```
/// use goalc::tensor::{Context, Tensor, Workers};
///
/// let ones = Tensor::filled(&[1 << 30, 1 << 30], 1.0);
/// let endless = move || Context::new().contract((&ones, &[0, 1]), (&ones, &[1, 0]), &[]);
/// assert_eq!(Workers::new(2).run(endless, || true).unwrap_err().message(), "interrupted");
/// ```
#[derive(Debug)]
#[doc(hidden)]
pub struct Workers {
    threads: usize,
    started: Option<(ThreadPool, Arc<AtomicBool>)>,
}

impl Workers {
    /// So many threads or, for 0, rayon's default. They start when they are first needed.
    pub fn new(threads: usize) -> Self {
        Self { threads, started: None }
    }

    fn start(&self) -> Result<(ThreadPool, Arc<AtomicBool>)> {
        if self.threads > MOST_THREADS {
            return Err(Error::usage(format!("there may be {MOST_THREADS} threads, not {}", self.threads)));
        }
        let stop = Arc::new(AtomicBool::new(false));
        let shared = stop.clone();
        let pool = ThreadPoolBuilder::new().num_threads(self.threads).stack_size(STACK_BYTES);
        let pool = pool.start_handler(move |_| STOP.with(|own| drop(own.set(shared.clone())))).build();
        Ok((pool.map_err(|cause| Error::failed(format!("cannot start threads: {cause}")))?, stop))
    }

    /// Runs `work` on the pool. Meanwhile the calling thread asks `is_interrupted` twenty times a second, and once that
    /// holds it returns an error within half a second.
    pub fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
        mut is_interrupted: impl FnMut() -> bool,
    ) -> Result<T> {
        let (pool, stop) = self.started.take().map_or_else(|| self.start(), Ok)?;
        let (sender, receiver) = mpsc::channel();
        pool.spawn(move || drop(sender.send(catch_unwind(AssertUnwindSafe(work)))));
        loop {
            if let Ok(outcome) = receiver.recv_timeout(POLL_INTERVAL) {
                self.started = Some((pool, stop));
                return outcome.unwrap_or_else(|panic| resume_unwind(panic));
            } else if is_interrupted() {
                stop.store(true, Ordering::Relaxed);
                drop(receiver.recv_timeout(GRACE));
                return Err(Error::failed("interrupted"));
            }
        }
    }
}
