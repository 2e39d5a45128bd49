//! Tells the program that an operation has finished, through a request of MPI's own making.
//!
//! Such a request works in every form of `MPI_Wait` and `MPI_Test`, beside the program's other requests and from any
//! language, so none of those calls is wrapped.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use goalc::{Error, ErrorKind};
use mpi::ffi::*;

use crate::native::{self, SUCCESS, call_mpi};
use crate::{log, record};

const PENDING: u8 = 0;
const FINISHED: u8 = 1;
const TRUNCATED: u8 = 2;

/// How far an operation has come.
#[derive(Default)]
#[repr(transparent)]
pub struct Outcome(AtomicU8);

impl Outcome {
    pub fn has_finished(&self) -> bool {
        self.0.load(Ordering::Acquire) != PENDING
    }

    /// Whether a block was longer than this rank's count for it.
    pub fn is_truncated(&self) -> bool {
        self.0.load(Ordering::Acquire) == TRUNCATED
    }
}

/// Who waits for an operation.
pub enum Waiter {
    /// A blocking call.
    Caller(Arc<Outcome>),
    /// A nonblocking call that has not returned, with the place for its request.
    Starting(Place),
    /// A generalized request.
    Request(MPI_Request, Arc<Outcome>),
    /// A persistent receive with this tag from the process itself, since a generalized request cannot be restarted.
    Receive(c_int),
}

/// Where a nonblocking call must leave its request, and what advances the operation.
pub struct Place(*mut MPI_Request, extern "C" fn() -> c_int);

unsafe extern "C" {
    fn goalc_start_request(
        query: unsafe extern "C" fn(*mut c_void, *mut MPI_Status) -> c_int,
        free: unsafe extern "C" fn(*mut c_void) -> c_int,
        advance: extern "C" fn() -> c_int,
        state: *const Outcome,
        request: *mut MPI_Request,
    );
}

impl Waiter {
    /// Stands for a request, which is made when the operation ends or outlives its call. Where MPI can, it calls
    /// `advance` while the program waits for it.
    ///
    /// # Safety
    /// MPI must be running, and the pointer valid for writing until then.
    #[inline]
    pub unsafe fn request(request: *mut MPI_Request, advance: extern "C" fn() -> c_int) -> Self {
        Self::Starting(Place(request, advance))
    }

    /// Must be called before a call returns whose operation has not ended.
    #[inline]
    pub fn outlive_call(&mut self) {
        let &mut Self::Starting(Place(request, advance)) = self else { return };
        let outcome = Arc::<Outcome>::default();
        // SAFETY: `request` was promised the place. MPI keeps its share of the outcome until it calls `free`.
        unsafe {
            goalc_start_request(query, free, advance, Arc::into_raw(outcome.clone()), request);
            *self = Self::Request(*request, outcome);
        }
    }

    #[inline]
    pub fn notify(mut self, is_truncated: bool) {
        let state = if is_truncated { TRUNCATED } else { FINISHED };
        // A recording tells requests apart by their handles, which those of messages to no one may share.
        if is_truncated || record::is_on() {
            self.outlive_call();
        }
        match self {
            // MPI has a request at hand for a message to no one, which is much cheaper than a generalized one.
            // SAFETY: `request` was promised the place, and the message is empty.
            Self::Starting(Place(request, _)) => unsafe {
                let (nothing, comm) = (ptr::null::<c_void>(), native::own_process().0);
                call_mpi!(PMPI_Isend(nothing, 0, RSMPI_UINT8_T, RSMPI_PROC_NULL, 0, comm, request));
            },
            Self::Caller(outcome) => outcome.0.store(state, Ordering::Release),
            Self::Request(request, outcome) => {
                outcome.0.store(state, Ordering::Release);
                // SAFETY: a generalized request lives until it is complete, even if the program has freed it.
                unsafe { PMPI_Grequest_complete(request) };
            }
            Self::Receive(_) if is_truncated => log::fail(Error::new(
                ErrorKind::Failed,
                "a block of a persistent collective is longer than its receive count",
            )),
            // A blocking send would wait inside MPI's progress engine.
            // SAFETY: the message is empty.
            Self::Receive(tag) => unsafe {
                let (mut send, (comm, rank)) = (RSMPI_REQUEST_NULL, native::own_process());
                PMPI_Isend(ptr::null(), 0, RSMPI_UINT8_T, rank, tag, comm, &mut send);
                call_mpi!(PMPI_Request_free(&raw mut send));
            },
        }
    }
}

unsafe extern "C" fn query(outcome: *mut c_void, status: *mut MPI_Status) -> c_int {
    // SAFETY: the state is the outcome that the request was started with, and MPI passes a status to fill in.
    unsafe {
        let code = if (*outcome.cast::<Outcome>()).is_truncated() { MPI_ERR_TRUNCATE as c_int } else { SUCCESS };
        PMPI_Status_set_elements(status, RSMPI_UINT8_T, 0);
        PMPI_Status_set_cancelled(status, 0);
        ((*status).MPI_SOURCE, (*status).MPI_TAG, (*status).MPI_ERROR) = (RSMPI_ANY_SOURCE, RSMPI_ANY_TAG, code);
        code
    }
}

unsafe extern "C" fn free(outcome: *mut c_void) -> c_int {
    // SAFETY: this is the share that MPI was given.
    drop(unsafe { Arc::from_raw(outcome.cast::<Outcome>()) });
    SUCCESS
}
