//! The settings of a communicator, which its transport and its scheduler read when they are made.

use std::time::Duration;

use goalc_schedule::model::Machine;

/// How a communicator runs schedules. All its ranks must be given the same.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Costs for the optimiser. Threads also take their hosts from it; MPI processes know their own.
    pub machine: Option<Machine>,
    /// Sends, and receives, that a rank keeps in flight. It is exceeded when nothing else would move.
    pub in_flight: usize,
    /// Whether ranks on one host exchange through shared memory.
    pub shared_memory: bool,
    /// Whether every send waits for its receive (`MPI_Issend`). This turns shared memory off.
    pub synchronous: bool,
    /// Whether a thread finishes started runs while the caller computes. MPI must then allow multiple threads.
    pub progress_thread: bool,
    /// How long a run, or a wait for other ranks, may take before the job is ended.
    pub timeout: Option<Duration>,
    /// How many message ids there are before they wrap. Only tests lower it.
    pub(crate) id_space: u32,
    /// How long a wait without a timeout lasts before a warning is logged. Only tests lower it.
    pub(crate) warn_after: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            machine: None,
            in_flight: 256,
            shared_memory: true,
            synchronous: false,
            progress_thread: false,
            timeout: None,
            id_space: 1 << 30,
            warn_after: Duration::from_secs(30),
        }
    }
}
