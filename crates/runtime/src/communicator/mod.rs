//! One rank's handle on a group of ranks.

pub mod agreement;
#[cfg(feature = "mpi")]
mod mpi;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use goalc_base::{Error, Result};
use goalc_schedule::ir::Hosts;
use goalc_schedule::model::Machine;

use crate::execute::handle::{Guard, Handle};
use crate::execute::progress_thread::ProgressThread;
use crate::execute::run::guarded;
use crate::execute::scheduler::Engine;
use crate::transport::Transport;
use crate::transport::threads::{Job, Threads};

/// The most ranks that run as threads. Their rings grow as the square of this.
const MAX_THREADS: usize = 1024;
/// As much as a main thread usually has.
const STACK_BYTES: usize = 8 << 20;
/// MPI counts bytes in an `int`.
const MAX_LETTER: usize = i32::MAX as usize;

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
    /// Lowered by tests, to make message ids wrap early.
    pub(crate) id_space: u32,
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
        }
    }
}

/// One rank of a group. Clones share their state.
///
/// As in MPI, all ranks must make their collective calls, and start their plans, in the same order. When one rank fails
/// the job ends: threads all get the error, and MPI processes print it and abort.
#[derive(Clone)]
pub struct Communicator(Rc<Inner>);

struct Inner {
    rank: usize,
    hosts: Hosts,
    machine: Machine,
    timeout: Option<Duration>,
    progress: Option<ProgressThread>,
    engine: Handle,
}

impl Communicator {
    pub(super) fn new(rank: usize, hosts: Hosts, transport: Box<dyn Transport>, options: &Options) -> Result<Self> {
        let engine = Engine::new(rank, &hosts, transport, options);
        let (engine, progress) = if options.progress_thread {
            let engine = Arc::new(Mutex::new(engine));
            (Handle::Shared(engine.clone()), Some(ProgressThread::spawn(engine)?))
        } else {
            (Handle::Alone(Rc::new(RefCell::new(engine))), None)
        };
        let machine = options.machine.clone().unwrap_or_default().placed(&hosts);
        Ok(Self(Rc::new(Inner { rank, hosts, machine, timeout: options.timeout, progress, engine })))
    }

    /// Runs `body` on that many threads, and returns each rank's result or the first error.
    pub fn threads<T: Send>(
        ranks: usize,
        options: &Options,
        body: impl Fn(&Self) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        Self::threads_through(ranks, options, |transport, _| Box::new(transport), body)
    }

    pub(super) fn threads_through<T: Send>(
        ranks: usize,
        options: &Options,
        wrap: impl Fn(Threads, usize) -> Box<dyn Transport> + Sync,
        body: impl Fn(&Self) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        if !(1..=MAX_THREADS).contains(&ranks) {
            return Err(Error::usage(format!("1 to {MAX_THREADS} ranks can run as threads, not {ranks}")));
        }
        let job = Job::new(ranks, options.shared_memory && !options.synchronous)?;
        let hosts =
            options.machine.as_ref().map_or_else(|| Hosts::blocks(ranks, ranks), |machine| machine.placement(ranks));
        let fail = |error| drop(job.fail(error, &|error| error));
        let rank_main = |rank| {
            let transport = wrap(Threads::new(job.clone(), rank), rank);
            let result = guarded(|| body(&Self::new(rank, hosts.clone(), transport, options)?)).map_err(fail);
            job.leave(rank);
            result.ok()
        };
        let results: Vec<_> = std::thread::scope(|scope| {
            let spawn = |rank| {
                let builder = std::thread::Builder::new().name(format!("rank {rank}")).stack_size(STACK_BYTES);
                let thread = builder.spawn_scoped(scope, move || rank_main(rank));
                thread
                    .map_err(|cause| fail(Error::failed(format!("cannot start a thread for rank {rank}: {cause}"))))
                    .ok()
            };
            let threads: Vec<_> = (0..ranks).map_while(spawn).collect();
            threads.into_iter().filter_map(|thread| thread.join().ok().flatten()).collect()
        });
        job.failure().map_or(Ok(results), Err)
    }

    /// This rank's number.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.0.hosts.num_ranks()
    }

    /// Which ranks share a host.
    pub fn hosts(&self) -> &Hosts {
        &self.0.hosts
    }

    /// The costs that steer optimisation, with these hosts.
    pub fn machine(&self) -> &Machine {
        &self.0.machine
    }

    /// Sends a few bytes to each of some ranks, which need not expect them, and returns those sent here, by sender.
    ///
    /// All ranks must call this. It takes time in proportion to the letters and the logarithm of the rank count (NBX).
    pub fn discover(&self, letters: Vec<(usize, Vec<u8>)>) -> Result<Vec<(usize, Vec<u8>)>> {
        let mut engine = self.engine();
        if let Some((to, bytes)) = letters.iter().find(|(to, bytes)| *to >= self.size() || bytes.len() > MAX_LETTER) {
            let (from, size, bytes) = (self.rank(), self.size(), bytes.len());
            let limits = format!("there are {size} ranks, and a letter has at most {MAX_LETTER} bytes");
            return Err(
                engine.fail(Error::usage(format!("rank {from} cannot send {bytes} bytes to rank {to}: {limits}")))
            );
        }
        engine.turn()?;
        engine.stall.reset();
        engine.traffic.transport.send_letters(letters);
        let (started, mut received) = (Instant::now(), None);
        engine.wait(|engine| {
            received = engine.traffic.transport.collect_letters()?;
            match received.is_none() && self.0.timeout.is_some_and(|timeout| started.elapsed() > timeout) {
                true => Err(Error::failed(format!(
                    "rank {} timed out, waiting for all ranks to join an exchange",
                    self.rank()
                ))),
                false => Ok(received.is_some()),
            }
        })?;
        engine.stall.reset();
        let mut received = received.unwrap_or_default();
        received.sort_by_key(|letter| letter.0);
        Ok(received)
    }

    /// Ends the job. Threads return the job's first error, and MPI processes do not return.
    pub fn abort(&self, error: Error) -> Error {
        self.engine().fail(error)
    }

    #[inline]
    pub(super) fn engine(&self) -> Guard<'_> {
        self.0.engine.get()
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.0.engine
    }

    pub(super) fn wake_progress(&self) {
        self.0.progress.iter().for_each(ProgressThread::wake);
    }
}
