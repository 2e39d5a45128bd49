//! Offers a call of the program to goalc, in its blocking, nonblocking or persistent form.
//!
//! Each function returns the call's status, unless it is still to be passed on to MPI.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Arc;

use goalc::schedule::Collective;
use mpi::ffi::{self, MPI_Comm, MPI_Request};

use crate::arguments::Caller;
use crate::context::Route;
use crate::exchange::{Exchange, Pattern};
use crate::job::Job;
use crate::log::{Reason, Tally};
use crate::native::SUCCESS;
use crate::operation::{IntoWork, Operation, Work};
use crate::pool::{self, State};
use crate::request::{Outcome, Waiter};
use crate::transfer::{Completion, Transfer};
use crate::{persistent, progress, registry};

thread_local! {
    static PASSED_ON: Cell<u64> = const { Cell::new(0) };
}

/// See `goalc.h`.
#[unsafe(no_mangle)]
pub extern "C" fn goalc_calls_passed_on() -> u64 {
    PASSED_ON.get()
}

/// What `arguments` makes of a call.
pub trait Runnable: IntoWork {
    /// The collective whose setting applies to it, and whether its counts are equal.
    fn setting(&self) -> Option<(Collective, bool)>;

    /// Whether the nonblocking forms of this MPI library may give another result than the standard's.
    #[inline(always)]
    fn may_differ_in_mpi(&self) -> bool {
        false
    }

    /// Runs the call to its end, or says why all ranks leave it to MPI.
    ///
    /// # Safety
    /// All ranks of `comm`, which this is the state of, must be making the call.
    unsafe fn run(self, state: &mut State, comm: MPI_Comm) -> Result<Completion, Reason>;
}

impl Runnable for Job {
    #[inline(always)]
    fn setting(&self) -> Option<(Collective, bool)> {
        Some((self.collective, self.has_equal_counts()))
    }

    #[inline(always)]
    unsafe fn run(self, state: &mut State, comm: MPI_Comm) -> Result<Completion, Reason> {
        // SAFETY: the caller promises it.
        unsafe { state.context.try_run(comm, &self) }.map(|()| Completion::default())
    }
}

impl Runnable for Transfer {
    #[inline(always)]
    fn setting(&self) -> Option<(Collective, bool)> {
        Some((self.collective, !self.is_varying))
    }

    #[inline(always)]
    unsafe fn run(self, state: &mut State, comm: MPI_Comm) -> Result<Completion, Reason> {
        // SAFETY: the caller promises it.
        unsafe { state.transfers.run(&mut state.context, comm, &self) }
    }
}

impl Runnable for Exchange {
    fn setting(&self) -> Option<(Collective, bool)> {
        matches!(self.pattern, Pattern::AllToAll).then_some((Collective::Alltoall, false))
    }

    /// Open MPI 4.1 matches double edges in the order of the arguments there, and a program may have come to rely on it.
    fn may_differ_in_mpi(&self) -> bool {
        cfg!(open_mpi) && self.depends_on_matching
    }

    unsafe fn run(self, state: &mut State, _: MPI_Comm) -> Result<Completion, Reason> {
        let (work, outcome) = (work_of(state, self)?, Arc::<Outcome>::default());
        state.queue.submit(|_| Ok(Operation { work, waiter: Waiter::Caller(outcome.clone()) }))?;
        progress::wait(|| outcome.has_finished());
        Ok(Completion { passed_on: None, is_truncated: outcome.is_truncated() })
    }
}

/// A queue runs only the library's algorithms.
#[inline(always)]
fn work_of(state: &State, call: impl Runnable) -> Result<Work, Reason> {
    match call.setting().map(|(collective, has_equal_counts)| state.context.route(collective, has_equal_counts)) {
        Some(Route::Mpi) => Err(Reason::Setting),
        Some(Route::UserSchedule(_)) => Err(Reason::UserSchedule),
        Some(Route::Library) | None => call.into_work(),
    }
}

#[inline(always)]
fn nonblocking_work_of(state: &State, call: impl Runnable) -> Result<Work, Reason> {
    if call.may_differ_in_mpi() { Err(Reason::DoubleEdges) } else { work_of(state, call) }
}

#[inline(always)]
fn caller(state: &State) -> Caller<'_> {
    Caller { rank: state.context.rank, size: state.context.size, neighbourhood: state.neighbourhood.as_ref() }
}

#[inline(always)]
fn count(tally: &'static Tally, passed_on: Option<Reason>) {
    tally.count(passed_on.map_or(Ok(()), Err));
    if passed_on.is_some() {
        PASSED_ON.set(PASSED_ON.get() + 1);
    }
}

/// # Safety
/// The program must be in a collective on the communicator.
#[inline(always)]
pub unsafe fn blocking<R: Runnable>(
    tally: &'static Tally,
    comm: MPI_Comm,
    read: impl FnOnce(Caller) -> Result<R, Reason>,
) -> Option<c_int> {
    // SAFETY: the caller promises it.
    let outcome = unsafe { registry::state(comm).and_then(|state| read(caller(state))?.run(state, comm)) };
    count(tally, outcome.map_or_else(Some, |completion| completion.passed_on));
    if !outcome.ok()?.is_truncated {
        return Some(SUCCESS);
    }
    let status = ffi::MPI_ERR_TRUNCATE as c_int;
    // SAFETY: the communicator is live. Its state is no longer in use, so the handler may call MPI as it likes.
    unsafe { ffi::PMPI_Comm_call_errhandler(comm, status) };
    Some(status)
}

#[inline(always)]
fn require_request(request: *mut MPI_Request) -> Result<(), Reason> {
    match request.is_null() {
        true => Err(Reason::Invalid),
        false => progress::is_assured().then_some(()).ok_or(Reason::NoProgress),
    }
}

/// # Safety
/// The program must be starting a collective on the communicator, with that place for its request.
#[inline(always)]
pub unsafe fn nonblocking<R: Runnable>(
    tally: &'static Tally,
    comm: MPI_Comm,
    request: *mut MPI_Request,
    read: impl FnOnce(Caller) -> Result<R, Reason>,
) -> Option<c_int> {
    // SAFETY: the caller promises it.
    let outcome = unsafe { registry::state_if_set_up(comm) }.and_then(|state| {
        require_request(request)?;
        let work = nonblocking_work_of(state, read(caller(state))?)?;
        state.queue.submit(|queue| {
            queue.admit(&work)?;
            // SAFETY: the caller promises it.
            Ok(Operation { work, waiter: unsafe { Waiter::request(request, progress::advance) } })
        })
    });
    count(tally, outcome.err());
    outcome.ok().map(|()| SUCCESS)
}

/// MPI lets this call wait for the other ranks.
///
/// # Safety
/// The program must be making a persistent collective on the communicator, with that place for its request.
pub unsafe fn persistent<R: Runnable>(
    tally: &'static Tally,
    comm: MPI_Comm,
    _: ffi::MPI_Info,
    request: *mut MPI_Request,
    read: impl FnOnce(Caller) -> Result<R, Reason>,
) -> Option<c_int> {
    // SAFETY: the caller promises it, and all ranks come to the same verdicts.
    let outcome = require_request(request).and_then(|()| unsafe {
        let state = registry::state(comm)?;
        let work = nonblocking_work_of(state, read(caller(state))?)?;
        let (queue, tag) = pool::create_queue(comm, state)?;
        persistent::create(work, queue, tag, request);
        Ok(())
    });
    count(tally, outcome.err());
    outcome.ok().map(|()| SUCCESS)
}
