//! Persistent collectives, and the exported functions that start and free their requests.
//!
//! MPI lets each rank start them in an order of its own, so each has a queue to itself.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use mpi::ffi::{MPI_Request, PMPI_Recv_init, RSMPI_UINT8_T};

use crate::native::{self, SUCCESS, call_mpi, export_both};
use crate::operation::{Operation, Work};
use crate::progress::SharedQueue;
use crate::record;
use crate::request::Waiter;

#[derive(Clone)]
struct Persistent {
    work: Work,
    queue: Arc<SharedQueue>,
    /// That of the receive which stands for it.
    tag: c_int,
}

// SAFETY: its handles and addresses are plain values, which MPI lets one thread at a time start.
unsafe impl Send for Persistent {}

/// By the handles of their requests. MPI is never called under this lock.
static ALL: Mutex<BTreeMap<usize, Persistent>> = Mutex::new(BTreeMap::new());
/// Spares a program without any the lock.
static HAS_BEEN_USED: AtomicBool = AtomicBool::new(false);

fn all() -> MutexGuard<'static, BTreeMap<usize, Persistent>> {
    ALL.lock().expect("nothing panics with the requests")
}

fn key(request: MPI_Request) -> usize {
    request.0 as usize
}

/// Makes an inactive request for some work. `tag` must be that of no other such request.
///
/// # Safety
/// MPI must be running, and the pointer valid for writing.
pub unsafe fn create(work: Work, queue: Arc<SharedQueue>, tag: c_int, request: *mut MPI_Request) {
    HAS_BEEN_USED.store(true, Ordering::Relaxed);
    // SAFETY: the caller promises it, and the message is empty.
    let request = unsafe {
        let (comm, rank) = native::own_process();
        PMPI_Recv_init(std::ptr::null_mut(), 0, RSMPI_UINT8_T, rank, tag, comm, request);
        *request
    };
    all().insert(key(request), Persistent { work, queue, tag });
}

/// Drops those that the program has not freed, before MPI ends.
pub fn close() {
    let left = std::mem::take(&mut *all());
    drop(left);
}

/// Has MPI `start` some requests, and starts the collectives among them.
///
/// # Safety
/// Unless `start` fails, there must be so many requests.
unsafe fn around_start(count: c_int, requests: *const MPI_Request, start: impl FnOnce() -> c_int) -> c_int {
    let (inside, status) = (record::enter(), start());
    if status != SUCCESS || count <= 0 {
        return status;
    }
    // SAFETY: the caller promises it.
    let requests = unsafe { std::slice::from_raw_parts(requests, count as usize) };
    for &request in requests.iter().filter(|_| HAS_BEEN_USED.load(Ordering::Relaxed)) {
        let found = all().get(&key(request)).cloned();
        if let Some(Persistent { work, queue, tag }) = found {
            let Ok(()) = queue.submit(|_| Ok::<_, Infallible>(Operation { work, waiter: Waiter::Receive(tag) }));
        }
    }
    inside.inspect(|inside| inside.started(requests));
    status
}

/// # Safety
/// The pointer must be null or lead to a request.
unsafe fn before_free(request: *const MPI_Request) {
    // SAFETY: the caller promises it.
    let Some(&request) = (unsafe { request.as_ref() }) else { return };
    record::forget_request(request);
    if HAS_BEEN_USED.load(Ordering::Relaxed) {
        let freed = all().remove(&key(request));
        drop(freed);
    }
}

export_both!(
    MPI_Start PMPI_Start(request: *mut MPI_Request),
    around_start(1, request, || call_mpi!(PMPI_Start(request)))
);
export_both!(
    MPI_Startall PMPI_Startall(count: c_int, requests: *mut MPI_Request),
    around_start(count, requests, || call_mpi!(PMPI_Startall(count, requests)))
);
export_both!(MPI_Request_free PMPI_Request_free(request: *mut MPI_Request), {
    before_free(request);
    call_mpi!(PMPI_Request_free(request))
});
