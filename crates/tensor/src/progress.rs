//! A progress bar on standard error, for work that turns out to be long.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const PATIENCE: Duration = Duration::from_millis(700);

static SHOWN: AtomicBool = AtomicBool::new(false);

/// Lets long reads, writes and products draw a progress bar when standard error is a terminal. They do not by default.
#[doc(hidden)]
pub fn show_progress(shown: bool) {
    SHOWN.store(shown, Ordering::Relaxed);
}

pub(crate) struct Progress {
    what: &'static str,
    total: u64,
    done: AtomicU64,
    started: Option<Instant>,
    bar: OnceLock<ProgressBar>,
}

impl Progress {
    pub fn new(what: &'static str, total: u64) -> Self {
        let started = SHOWN.load(Ordering::Relaxed).then(Instant::now);
        Self { what, total, done: AtomicU64::new(0), started, bar: OnceLock::new() }
    }

    pub fn advance(&self, amount: u64) {
        crate::workers::poll();
        let Some(started) = self.started else { return };
        let done = self.done.fetch_add(amount, Ordering::Relaxed) + amount;
        if started.elapsed() > PATIENCE {
            self.bar.get_or_init(|| self.draw()).set_position(done);
        }
    }

    fn draw(&self) -> ProgressBar {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%").expect("the template is valid");
        ProgressBar::new(self.total).with_style(style).with_message(self.what).with_finish(ProgressFinish::AndClear)
    }
}
