//! The ways in which the command ends early: an error, a panic, a deadline or a signal.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use goalc::{Error, ErrorKind, Result, files};

use super::{launcher, output};

/// How long another rank waits for rank 0 to report the same error and exit, upon which the launcher ends the job.
const REPORT_DELAY: Duration = Duration::from_secs(2);

/// Keeps an error that all the processes of a job have from being printed by each.
pub fn wait_for_rank_zero_to_report() {
    if launcher::rank().is_some_and(|rank| rank > 0) {
        std::thread::sleep(REPORT_DELAY);
    }
}

/// Prints an error, and returns the exit status for it.
pub fn report(error: &Error) -> u8 {
    wait_for_rank_zero_to_report();
    output::message(format_args!("error: {error}"));
    error.kind().exit_status()
}

/// Turns a panic into an error. The panic hook has already printed its message.
pub fn catch_panic(work: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::Failed, "goalc panicked, which is a bug in it")))
}

/// Ends the process with an error unless it is dropped in time. It bounds calls that have no timeout, such as
/// `MPI_Init`.
pub struct Deadline {
    /// Dropping this wakes the watching thread, which then ends.
    _cancels: mpsc::Sender<()>,
}

impl Deadline {
    pub fn new(time: Duration, error: Error) -> Self {
        let (sender, receiver) = mpsc::channel();
        // If the thread cannot be started, the wait is not bounded, which is no reason to fail.
        _ = std::thread::Builder::new().spawn(move || {
            if receiver.recv_timeout(time) == Err(RecvTimeoutError::Timeout) {
                let status = report(&error);
                files::discard_unfinished();
                std::process::exit(status.into());
            }
        });
        Self { _cancels: sender }
    }
}

/// Handles Ctrl-C and similar signals: removes temporary files, prints a message, and then dies of the signal.
#[cfg(unix)]
pub fn watch_signals() -> std::io::Result<()> {
    use std::io::IsTerminal;

    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
    use signal_hook::low_level::{emulate_default_handler, signal_name};

    let wanted = [SIGHUP, SIGINT, SIGTERM, SIGXFSZ].into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = signal_hook::iterator::Signals::new(wanted)?;
    let watch = move || {
        // A write past the limit on file sizes fails by itself, and its error names the file.
        let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) else { return };
        files::discard_unfinished();
        if launcher::rank().is_none_or(|rank| rank == 0) {
            // A terminal's line holds `^C`, and perhaps a progress bar.
            let fresh_line = if std::io::stderr().is_terminal() { "\n" } else { "" };
            output::message(format_args!(
                "{fresh_line}error: stopped by {}",
                signal_name(signal).unwrap_or("a signal")
            ));
        }
        // A shell leaves a loop only if the command died of the signal.
        _ = emulate_default_handler(signal);
    };
    std::thread::Builder::new().name("signals".into()).spawn(watch).map(drop)
}

/// Whether the process was started with this signal ignored, as `nohup` does.
#[cfg(unix)]
#[allow(unsafe_code)]
fn is_ignored(signal: std::ffi::c_int) -> bool {
    // SAFETY: zeros are a valid action, and without a new one the call only reads the present one into it.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut present) == 0 && present.sa_sigaction == libc::SIG_IGN
    }
}
