//! A thread that finishes started runs while the caller computes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use goalc_base::{Error, Result};

use super::handle::lock;
use super::scheduler::Engine;

/// The thread naps between looks, longer each time that nothing has moved, so that it takes little from the caller.
const NAPS: (Duration, Duration) = (Duration::from_micros(10), Duration::from_millis(1));

pub struct ProgressThread {
    must_stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl ProgressThread {
    pub fn spawn(engine: Arc<Mutex<Engine>>) -> Result<Self> {
        let must_stop = Arc::new(AtomicBool::new(false));
        let stops = must_stop.clone();
        let thread = thread::Builder::new().name("goalc progress".into()).spawn(move || drive(&engine, &stops));
        let thread = thread.map_err(|cause| Error::failed(format!("cannot start the progress thread: {cause}")))?;
        Ok(Self { must_stop, thread: Some(thread) })
    }

    pub fn wake(&self) {
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }
}

fn drive(engine: &Mutex<Engine>, must_stop: &AtomicBool) {
    let mut nap = NAPS.0;
    while !must_stop.load(Ordering::Acquire) {
        let mut engine = lock(engine);
        let is_needed = engine.live_runs().next().is_some();
        // A failure stays in the engine, where the caller's next test or wait finds it.
        let has_moved = is_needed && engine.advance().unwrap_or(false);
        drop(engine);
        nap = if has_moved { nap / 2 } else { nap * 2 }.clamp(NAPS.0, NAPS.1);
        if is_needed {
            thread::park_timeout(nap);
        } else {
            thread::park();
            nap = NAPS.0;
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
