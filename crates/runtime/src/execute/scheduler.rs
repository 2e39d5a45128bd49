//! The online scheduler: one for each rank of a communicator, driving all of that rank's live runs.
//!
//! Its unit of work is [`Scheduler::poll`], which never blocks. It starts the messages that are ready, finishes those that
//! are done, and then does one slice of local work or calls a kernel. Messages come first because peers wait for them.
//! `wait` has the loops that poll until something has happened.

use std::sync::Arc;
use std::time::{Duration, Instant};

use goalc_base::{Error, Result};
use goalc_schedule::ir::Hosts;

use super::arguments::{Arguments, Operand, Progress};
use super::executable::{Executable, KernelCall, Parameter, Queue, Work};
use super::panics::catch_panic;
use super::run::Run;
use super::stall::{SLEEP_AFTER, Stall, YIELD_AFTER};
use super::traffic::{MessageError, Traffic};
use super::{in_order, local_work};
use crate::memory::Span;
use crate::options::Options;
use crate::transport::channel::SizeMismatch;
use crate::transport::shutdown::ShutdownGuard;
use crate::transport::{Token, Transport};

/// The most waiting operations of one rank that an error quotes, so that it fits a screen.
const MAX_QUOTED_OPERATIONS: usize = 4;

pub struct Scheduler {
    pub(super) rank: u32,
    pub(super) traffic: Traffic,
    pub(super) stall: Stall,
    /// Once the job has failed, no run is touched again.
    failure: Option<Error>,
    pub(super) timeout: Option<Duration>,
    /// The limit on messages in flight, when no stall has raised it.
    usual_limit: usize,
    /// The runs that have been added and not yet removed, by id.
    runs: Vec<Option<Box<Run>>>,
    free_run_ids: Vec<u32>,
    /// The ids of the unfinished runs, oldest first.
    live: Vec<u32>,
    /// The sum of the longest lanes of all runs so far, which bounds the message ids that any one lane has used.
    ids_taken: u64,
    id_space: u64,
    /// Kernels do not nest, so none starts while this is set.
    is_in_kernel: bool,
    /// Reused for every kernel call.
    kernel_regions: Vec<Operand>,
    /// Dropped after `traffic`, so that it also covers the dropping of the transport.
    shutdown: Option<ShutdownGuard>,
}

impl Scheduler {
    pub fn new(rank: usize, hosts: &Hosts, transport: Box<dyn Transport>, options: &Options) -> Self {
        let usual_limit = options.in_flight.max(1);
        let id_space = transport.id_space().min(options.id_space).into();
        // Whichever rank stalls, one of the first two comes to wait for it, so the others need not warn.
        let warns = rank < 2 && options.timeout.is_none();
        Self {
            rank: rank as u32,
            stall: Stall::new(transport.is_oversubscribed(), warns.then_some(options.warn_after)),
            traffic: Traffic::new(transport, hosts, usual_limit),
            failure: None,
            timeout: options.timeout,
            usual_limit,
            runs: Vec::new(),
            free_run_ids: Vec::new(),
            live: Vec::new(),
            ids_taken: 0,
            id_space,
            is_in_kernel: false,
            kernel_regions: Vec::new(),
            shutdown: None,
        }
    }

    /// For a transport that the host can shut down at any time. The guard has been held while it was made.
    #[cfg(feature = "mpi")]
    pub fn set_shutdown_guard(&mut self, mut guard: ShutdownGuard) {
        guard.release();
        self.shutdown = Some(guard);
    }

    /// Says whether messages within a host may be copied once, as they may at first.
    pub fn switch_single_copy(&mut self, is_on: bool) {
        self.traffic.switch_single_copy(is_on);
    }

    /// Must be called once for an executable before its first run.
    pub fn prepare(&mut self, executable: &Executable) -> Result<()> {
        if u64::from(executable.longest_lane) > self.id_space {
            return Err(Error::rejected(format!(
                "rank {} has {} messages with one peer, but MPI has only {} tags",
                self.rank, executable.longest_lane, self.id_space
            )));
        }
        self.traffic.prepare(executable);
        Ok(())
    }

    /// Does `work` unless the job has failed. An error or a panic in it ends the job, so this never unwinds.
    ///
    /// All that touches a run must go through here: see [the module above](super).
    #[inline]
    pub(super) fn or_fail<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        catch_panic(|| work(self)).map_err(|error| self.fail(error))
    }

    /// Ends the job, and returns its first error. Afterwards no run is touched again, so their borrows may end.
    #[cold]
    pub fn fail(&mut self, error: Error) -> Error {
        if let Some(failure) = &self.failure {
            return failure.clone();
        }
        let waiting: Vec<_> =
            (self.live_runs()).flat_map(|run| run.steps.active().map(|step| (run.executable.clone(), step))).collect();
        let failure = match self.hold_transport() {
            Ok(()) => self.traffic.transport.fail(error, &|error| quote_waiting(error, self.rank, &waiting)),
            // Nothing is in flight on a transport that has been shut down, and it cannot reach the other ranks.
            Err(_) => error,
        };
        for streams in self.live_runs().flat_map(|run| &run.streams) {
            streams.drain();
        }
        self.live.clear();
        self.failure.insert(failure).clone()
    }

    /// Keeps the host from shutting the transport down until [`Scheduler::release_transport`], or fails if it has.
    #[inline]
    pub(super) fn hold_transport(&mut self) -> Result<()> {
        self.shutdown.as_mut().map_or(Ok(()), ShutdownGuard::hold)
    }

    #[inline]
    pub(super) fn release_transport(&mut self) {
        if let Some(shutdown) = &mut self.shutdown {
            shutdown.release();
        }
    }

    /// Whether a run of this executable can take its message ids. Ids wrap, and must not meet those of a live run.
    #[inline]
    pub(super) fn has_ids_for(&self, executable: &Executable) -> bool {
        let ids_after = self.ids_taken + u64::from(executable.longest_lane);
        self.live.first().is_none_or(|&oldest| ids_after - self.run(oldest).ids_before <= self.id_space)
    }

    /// Gives a run that has everything bound [its ids](Scheduler::has_ids_for). If it is short and the only one, it is
    /// then tried in order, with so many polls for each message. Returns how many steps that has done.
    #[inline(always)]
    pub(super) fn begin(&mut self, run: &mut Run, polls: u32) -> usize {
        run.ids_before = self.ids_taken;
        self.ids_taken += u64::from(run.executable.longest_lane);
        self.traffic.assign_ids(run);
        let is_shut_down = self.shutdown.as_ref().is_some_and(ShutdownGuard::is_shut_down);
        match &run.executable.order {
            Some(order) if self.live.is_empty() && !is_shut_down => in_order::run(&mut self.traffic, run, order, polls),
            _ => 0,
        }
    }

    /// Takes a run that has [begun](Scheduler::begin) with so many steps. Returns the run's own id.
    #[inline]
    pub(super) fn add_run(&mut self, mut run: Box<Run>, done: usize) -> Result<u32> {
        self.hold_transport()?;
        if let Some(streams) = &mut run.streams {
            streams.begin()?;
        }
        run.deadline = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        run.steps.reset(&run.executable, done);
        let id = self.free_run_ids.pop().unwrap_or_else(|| {
            self.runs.push(None);
            self.runs.len() as u32 - 1
        });
        if !run.steps.all_finished() {
            self.live.push(id);
        }
        self.runs[id as usize] = Some(run);
        Ok(id)
    }

    #[inline]
    pub fn has_finished(&self, id: u32) -> bool {
        self.run(id).steps.all_finished()
    }

    /// Gives a finished run back.
    #[inline]
    pub(super) fn remove_run(&mut self, id: u32) -> Box<Run> {
        self.release_transport();
        self.free_run_ids.push(id);
        self.runs[id as usize].take().expect("a run is removed once")
    }

    /// The same for a caller that has not waited for it.
    #[inline]
    pub fn remove_finished(&mut self, id: u32) -> Box<Run> {
        assert!(self.has_finished(id), "the run has not finished");
        self.remove_run(id)
    }

    #[inline]
    fn run(&self, id: u32) -> &Run {
        self.runs[id as usize].as_ref().expect("the run has not been removed")
    }

    pub fn live_runs(&self) -> impl Iterator<Item = &Run> {
        self.live.iter().map(|&id| self.run(id))
    }

    /// Does all that can be done without waiting, and says whether that was anything.
    pub fn advance(&mut self) -> Result<bool> {
        self.or_fail(|this| {
            let mut has_moved = false;
            while this.poll()? {
                has_moved = true;
            }
            this.check_stall()?;
            Ok(has_moved)
        })
    }

    /// The same from inside the host's own wait, which keeps MPI moving and decides when to yield.
    #[inline]
    pub fn advance_within_host(&mut self) -> Result<bool> {
        self.or_fail(|this| {
            let mut has_moved = false;
            while !this.live.is_empty() && this.poll()? {
                has_moved = true;
            }
            if this.traffic.is_at_limit() {
                this.check_stall()?;
            }
            Ok(has_moved)
        })
    }

    /// Does one round of work, and says whether anything moved.
    #[inline]
    pub(super) fn poll(&mut self) -> Result<bool> {
        let mut has_moved = self.start_messages()?;
        if !self.traffic.is_idle() && self.traffic.poll().map_err(|error| self.explain(error))? {
            has_moved = true;
            self.traffic.report_finished(&mut self.runs);
            self.start_messages()?;
        }
        has_moved |= self.compute()?;
        if has_moved {
            self.note_movement();
        }
        Ok(has_moved)
    }

    /// Ends any stall, and takes the runs that have finished off the live list.
    #[inline]
    pub(super) fn note_movement(&mut self) {
        self.stall.reset();
        let is_live = |&id: &u32| self.runs[id as usize].as_ref().is_some_and(|run| !run.steps.all_finished());
        // A single run is by far the most common case, and `retain` is slow for it.
        match self.live[..] {
            [only] if is_live(&only) => {}
            [_] => self.live.clear(),
            _ => self.live.retain(is_live),
        }
        if self.live.is_empty() {
            self.traffic.limit = self.usual_limit;
        }
    }

    /// Says whether any were ready.
    #[inline]
    pub(super) fn start_messages(&mut self) -> Result<bool> {
        let mut has_started = false;
        for &id in &self.live {
            let run = run_mut(&mut self.runs, id);
            if !run.steps.has_ready_messages() {
                continue;
            }
            match self.traffic.start_ready(run, id) {
                Ok(started) => has_started |= started,
                Err(mismatch) => return Err(self.explain(MessageError::Size(mismatch))),
            }
        }
        Ok(has_started)
    }

    #[cold]
    fn explain(&self, error: MessageError) -> Error {
        const CAUSE: &str =
            "a message is not of the size that its receive expects: the ranks do not run the same schedule";
        match error {
            MessageError::Transport(error) => error,
            MessageError::Size(SizeMismatch(Token { run, step })) => {
                self.run(run).executable.blame(Error::failed(CAUSE), step as usize, "")
            }
        }
    }

    /// Serves the oldest run that has GPU work, local work or a kernel ready, and says whether there was one.
    #[inline]
    fn compute(&mut self) -> Result<bool> {
        for position in 0..self.live.len() {
            let id = self.live[position];
            let run = run_mut(&mut self.runs, id);
            if let Some(streams) = &mut run.streams
                && streams.advance(&run.executable, &mut run.steps, &run.bindings)?
            {
                return Ok(true);
            }
            if run.steps.has_ready(Queue::Local) {
                local_work::run_slice(run, self.traffic.needs_polling())?;
                return Ok(true);
            }
            if !self.is_in_kernel && run.steps.has_ready(Queue::Kernel) {
                self.call_kernels(id)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Calls one of a run's kernels, and more for as long as nothing else needs the scheduler.
    fn call_kernels(&mut self, id: u32) -> Result<()> {
        let executable = self.run(id).executable.clone();
        while let Some(step) = run_mut(&mut self.runs, id).steps.pop_ready(Queue::Kernel) {
            self.call_kernel(&executable, id, step)?;
            let steps = &self.run(id).steps;
            if steps.has_ready_messages() || steps.has_ready(Queue::Local) || !self.traffic.is_idle() {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    fn call_kernel(&mut self, executable: &Executable, id: u32, step: u32) -> Result<()> {
        let Work::Kernel(call) = &executable.steps[step as usize].work else {
            unreachable!("other steps join other queues")
        };
        let run = run_mut(&mut self.runs, id);
        let kernel = run.bindings.kernel(call.kernel);
        let mut regions = std::mem::take(&mut self.kernel_regions);
        prepare_regions(run, call, &mut regions)?;
        run.steps.start(executable, step);
        let gpu = run.streams.as_ref().map(|streams| streams.gpu());
        if run.steps.has_ready_messages() {
            self.start_messages()?;
        }

        self.is_in_kernel = true;
        // The panic is caught here, and not only in `or_fail`, so that the error can name the operation.
        let result = catch_panic(|| kernel.call(&mut Arguments { call, operands: &mut regions, scheduler: self, gpu }));
        self.is_in_kernel = false;
        regions.iter().for_each(Operand::finish);
        self.kernel_regions = regions;
        // The kernel may have ignored an error from `Arguments::progress`.
        if let Some(error) = result.err().or_else(|| self.failure.clone()) {
            return Err(executable.blame(error, step as usize, "failed"));
        }

        let run = run_mut(&mut self.runs, id);
        match &mut run.streams {
            Some(streams) => streams.follow_kernel(step)?,
            None => run.steps.finish(executable, step),
        }
        if run.steps.all_finished() { Ok(()) } else { run.check_deadline() }
    }

    /// Looks for failures, and for reasons why nothing moves. Returns how long nothing has.
    #[cold]
    pub(super) fn check_stall(&mut self) -> Result<Duration> {
        self.traffic.transport.on_stall()?;
        self.live_runs().try_for_each(Run::check_deadline)?;
        let rank = self.rank;
        let stalled = self.stall.duration();
        if stalled > YIELD_AFTER && self.traffic.is_at_limit() {
            self.traffic.limit *= 2;
            self.stall.reset();
        } else if let Some(peer) = self.stall.exited_peer {
            return Err(Error::failed(format!("rank {rank} waits for rank {peer}, which has ended")));
        } else if stalled > SLEEP_AFTER {
            self.stall.exited_peer = self.find_exited_peer();
        }
        if let Some(waited) = self.stall.warn_after.take_if(|limit| stalled > *limit) {
            let advice = "if one has stalled, only a timeout ends the job";
            tracing::warn!("rank {rank} has waited {waited:?} for other ranks: {advice}");
        }
        Ok(stalled)
    }

    /// A rank that has exited, although a message with it is still to finish.
    fn find_exited_peer(&self) -> Option<u32> {
        (self.live_runs())
            .flat_map(|run| run.steps.active().filter_map(|step| run.executable.steps[step].work.peer()))
            .find(|&peer| self.traffic.transport.has_exited(peer))
    }
}

impl Progress for Scheduler {
    fn progress(&mut self) -> Result<()> {
        self.advance().map(drop)
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        // If it has been shut down already, the transport finds that out by itself.
        _ = self.hold_transport();
    }
}

/// A free function, so that the scheduler's other fields can be borrowed beside the result.
#[inline]
fn run_mut(runs: &mut [Option<Box<Run>>], id: u32) -> &mut Run {
    runs[id as usize].as_mut().expect("the run has not been removed")
}

/// Copies the inputs that a kernel also writes, and lists the memory of each of its parameters.
#[inline]
fn prepare_regions(run: &Run, call: &KernelCall, regions: &mut Vec<Operand>) -> Result<()> {
    for copy in run.executable.tasks(&call.input_copies) {
        match &run.streams {
            Some(streams) => drop(streams.queue(&run.bindings, copy)?),
            None => run.bindings.perform(copy, 0, copy.bytes),
        }
    }
    regions.clear();
    regions.extend(call.parameters.iter().map(|parameter| match parameter {
        Parameter::Region(region) => {
            Operand::new(run.bindings.span(region.packed, region.bytes), run.bindings.strided(region.location))
        }
        Parameter::Integer(_) | Parameter::Real(_) => Operand::new(Span::EMPTY, None),
    }));
    Ok(())
}

/// Adds the source lines of a rank's waiting steps to an error.
fn quote_waiting(mut error: Error, rank: u32, waiting: &[(Arc<Executable>, usize)]) -> Error {
    for (executable, step) in waiting.iter().take(MAX_QUOTED_OPERATIONS) {
        error = executable.blame(error, *step, "still waiting");
    }
    match waiting.len().saturating_sub(MAX_QUOTED_OPERATIONS) {
        0 => error,
        more => {
            error.with(|diagnostic| diagnostic.note(format!("{more} more operations of rank {rank} are still waiting")))
        }
    }
}
