//! One rank's handle on a group of ranks.
//!
//! A [`Communicator`] owns the rank's scheduler, and through it the transport. `threads` and `mpi` make one, and
//! `agreement` has the collective calls by which the ranks compare what they were given and share an error.

pub mod agreement;
#[cfg(feature = "mpi")]
mod mpi;
mod threads;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use goalc_base::{Error, Result};
use goalc_schedule::ir::Hosts;
use goalc_schedule::model::Machine;

use crate::execute::handle::{Guard, Handle};
use crate::execute::progress_thread::ProgressThread;
use crate::execute::scheduler::Scheduler;
use crate::options::Options;
use crate::transport::Transport;

/// MPI counts bytes in an `int`.
const MAX_CONTROL_MESSAGE_BYTES: usize = i32::MAX as usize;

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
    uniform_machine: Machine,
    progress_thread: Option<ProgressThread>,
    scheduler: Handle,
    /// Whether the ranks of each host can read each other's memory on GPUs, once that is known.
    #[cfg(feature = "cuda")]
    maps_gpus: std::cell::Cell<Option<bool>>,
}

impl Communicator {
    fn new(rank: usize, hosts: Hosts, transport: Box<dyn Transport>, options: &Options) -> Result<Self> {
        let scheduler = Scheduler::new(rank, &hosts, transport, options);
        let (scheduler, progress_thread) = if options.progress_thread {
            let shared = Arc::new(Mutex::new(scheduler));
            (Handle::Shared(shared.clone()), Some(ProgressThread::spawn(shared)?))
        } else {
            (Handle::Local(Rc::new(RefCell::new(scheduler))), None)
        };
        let machine = options.machine.clone().unwrap_or_default().placed(&hosts);
        let uniform_machine = machine.uniform();
        Ok(Self(Rc::new(Inner {
            rank,
            hosts,
            machine,
            uniform_machine,
            progress_thread,
            scheduler,
            #[cfg(feature = "cuda")]
            maps_gpus: (!options.shared_memory).then_some(false).into(),
        })))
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

    /// The same with one kind of link in place of a topology, for formulas that know no wiring.
    #[doc(hidden)]
    pub fn uniform_machine(&self) -> &Machine {
        &self.0.uniform_machine
    }

    /// Sends a few bytes to each of some ranks, which need not expect them, and returns those sent here, by sender.
    ///
    /// All ranks must call this. It takes time in proportion to the messages and the logarithm of the rank count. The
    /// method is NBX, from Hoefler, Siebert and Lumsdaine, "Scalable Communication Protocols for Dynamic Sparse Data
    /// Exchange", 2010.
    pub fn discover(&self, messages: Vec<(usize, Vec<u8>)>) -> Result<Vec<(usize, Vec<u8>)>> {
        let size = self.size();
        for (to, bytes) in &messages {
            if *to >= size || bytes.len() > MAX_CONTROL_MESSAGE_BYTES {
                return Err(self.abort(Error::usage(format!(
                    "rank {} cannot send {} bytes to rank {to}: there are {size} ranks, and a message has at most \
                     {MAX_CONTROL_MESSAGE_BYTES} bytes",
                    self.rank(),
                    bytes.len()
                ))));
            }
        }
        let mut received = self.scheduler().exchange(messages)?;
        received.sort_by_key(|&(from, _)| from);
        Ok(received)
    }

    /// Ends the job. Threads return the job's first error. MPI processes do not return, unless MPI has been finalised.
    pub fn abort(&self, error: Error) -> Error {
        self.scheduler().fail(error)
    }

    #[inline]
    #[cfg(feature = "cuda")]
    pub(crate) fn maps_gpus(&self) -> &std::cell::Cell<Option<bool>> {
        &self.0.maps_gpus
    }

    pub(crate) fn scheduler(&self) -> Guard<'_> {
        self.0.scheduler.get()
    }

    pub(crate) fn scheduler_handle(&self) -> &Handle {
        &self.0.scheduler
    }

    pub(crate) fn wake_progress_thread(&self) {
        if let Some(thread) = &self.0.progress_thread {
            thread.wake();
        }
    }
}
