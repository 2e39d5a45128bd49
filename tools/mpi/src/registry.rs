//! Finds the state of a communicator from its handle, for exactly as long as that communicator lives.
//!
//! MPI gives a freed communicator's handle to a new one, so state must go when the communicator does. An attribute's
//! delete callback tells when that begins. But the program's own delete callbacks may run after it, and make collectives
//! on the communicator, even its first. So the state is kept until `MPI_Comm_free` returns.
//!
//! MPICH puts off the deletion of a communicator that has pending requests, and nothing tells when that deletion ends.
//! Such a communicator is given a name that no new one has, by which a later call can tell the two apart.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use mpi::ffi::*;

use crate::log::{self, Reason};
use crate::native::SUCCESS;
use crate::pool::{self, SetUp, State};

/// The name of a communicator whose deletion was put off, and has begun.
const DELETED_NAME: &CStr = c"freed (goalc)";

/// A communicator's state, or why its calls are passed on.
type Adoption = Result<Box<State>, Reason>;
/// The same without the ownership.
type Found = Result<*mut State, Reason>;

/// Where a communicator is in its life.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Live,
    /// That thread is in `MPI_Comm_free`.
    Freeing(libc::pthread_t),
    /// It still is, and the attribute is gone. For any other thread, the handle is that of a new communicator.
    Deleting(libc::pthread_t),
    /// `MPI_Comm_free` has returned, and MPI has put the deletion off.
    Deferred,
    /// That deletion has begun. The handle is that of a new communicator unless it has [`DELETED_NAME`].
    Renamed,
}

struct Entry {
    phase: Phase,
    /// `None` until the first collective.
    adoption: Option<Adoption>,
}

struct Registry {
    /// The key of the attribute, or why all calls are passed on.
    key: Result<c_int, Reason>,
    entries: BTreeMap<usize, Entry>,
}

/// MPI's callbacks take this lock, so MPI is never called under it.
static REGISTRY: Mutex<Registry> = Mutex::new(Registry { key: Err(Reason::NotInitialized), entries: BTreeMap::new() });
/// Advances whenever a communicator stops being live, which outdates every thread's [`LATEST`].
static EPOCH: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The live communicator that this thread used last, with the epoch at that time.
    static LATEST: Cell<Option<(MPI_Comm, u64, Found)>> = const { Cell::new(None) };
}

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().expect("nothing panics with the registry")
}

/// A handle as a number, whether MPI makes it a pointer or an integer.
fn address(comm: MPI_Comm) -> usize {
    comm.0 as usize
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it takes no pointers.
    unsafe { libc::pthread_self() }
}

/// Makes a key for attributes that a duplicate does not inherit.
///
/// # Safety
/// MPI must be running.
pub unsafe fn create_key(on_delete: unsafe extern "C" fn(MPI_Comm, c_int, *mut c_void, *mut c_void) -> c_int) -> c_int {
    type Pointer = *mut c_void;
    unsafe extern "C" fn on_copy(_: MPI_Comm, _: c_int, _: Pointer, _: Pointer, _: Pointer, keep: *mut c_int) -> c_int {
        // SAFETY: MPI passes a flag to set.
        unsafe { *keep = 0 };
        SUCCESS
    }
    let mut key = 0;
    // SAFETY: the callbacks have the signatures that MPI asks for.
    unsafe { PMPI_Comm_create_keyval(Some(on_copy), Some(on_delete), &mut key, ptr::null_mut()) };
    key
}

/// Starts to take over communicators.
///
/// # Safety
/// MPI must be running.
pub unsafe fn open() {
    // SAFETY: the caller promises it.
    let key = unsafe { create_key(attribute_deleted) };
    registry().key = Ok(key);
}

/// Drops every state, and passes all later calls on for that reason.
pub fn close(reason: Reason) {
    let closed = std::mem::replace(&mut *registry(), Registry { key: Err(reason), entries: BTreeMap::new() });
    EPOCH.fetch_add(1, Ordering::Release);
    drop(closed);
}

/// The state of a communicator, which its first collective sets up.
///
/// # Safety
/// The caller must be in a collective on the communicator, and use the state only until it returns.
#[inline(always)]
pub unsafe fn state<'a>(comm: MPI_Comm) -> Result<&'a mut State, Reason> {
    // SAFETY: the caller promises it.
    unsafe { find(comm, Some(SetUp::Needed)) }
}

/// The same for a call that may not wait for other ranks.
///
/// # Safety
/// As for [`state`].
#[inline(always)]
pub unsafe fn state_if_set_up<'a>(comm: MPI_Comm) -> Result<&'a mut State, Reason> {
    // SAFETY: the caller promises it.
    unsafe { find(comm, None) }
}

/// Sets a new communicator up, unless there are many.
///
/// # Safety
/// All its ranks must call this, before the program can use it.
pub unsafe fn set_up_in_advance(comm: MPI_Comm) {
    // SAFETY: the caller promises it.
    let _ = unsafe { find(comm, Some(SetUp::InAdvance)) };
}

/// # Safety
/// As for [`state`].
#[inline(always)]
unsafe fn find<'a>(comm: MPI_Comm, set_up: Option<SetUp>) -> Result<&'a mut State, Reason> {
    let epoch = EPOCH.load(Ordering::Acquire);
    // SAFETY: a state lives as long as its communicator, and no other thread is in a collective on that.
    unsafe {
        match LATEST.get() {
            Some((latest, then, found)) if latest == comm && then == epoch => found,
            _ => look_up(comm, epoch, set_up),
        }
        .map(|state| &mut *state)
    }
}

/// # Safety
/// As for [`state`].
#[cold]
unsafe fn look_up(comm: MPI_Comm, epoch: u64, set_up: Option<SetUp>) -> Found {
    let find = |adoption: &mut Adoption| adoption.as_mut().map(|state| &raw mut **state).map_err(|reason| *reason);
    // SAFETY: the caller promises it.
    let (phase, known) = unsafe {
        // A program that never calls `MPI_Init` has no earlier moment for this.
        log::start(comm);
        with_entry(comm, |entry| (entry.phase, entry.adoption.as_mut().map(find)))
    }?;
    let found = match known {
        Some(found) => found,
        // SAFETY: this is the first collective on the communicator, on all its ranks.
        None => unsafe {
            let adoption = set_up.and_then(|set_up| pool::acquire(comm, set_up)).ok_or(Reason::NotSetUp)?;
            with_entry(comm, |entry| find(entry.adoption.insert(adoption)))?
        },
    };
    if phase == Phase::Live {
        LATEST.set(Some((comm, epoch, found)));
    }
    found
}

/// Lets `visit` see a communicator's entry, under the lock. It is made if there is none, or only an earlier one's.
///
/// # Safety
/// The handle must be null, or that of a communicator that is live or running its delete callbacks.
unsafe fn with_entry<T>(comm: MPI_Comm, visit: impl FnOnce(&mut Entry) -> T) -> Result<T, Reason> {
    let (key, phase) = {
        let mut registry = registry();
        let key = registry.key?;
        match registry.entries.get_mut(&address(comm)) {
            Some(entry) if entry.phase == Phase::Live => return Ok(visit(entry)),
            entry => (key, entry.map(|entry| entry.phase)),
        }
    };
    // SAFETY: the caller promises it.
    let is_new = unsafe {
        if comm == RSMPI_COMM_NULL || address(comm) == 0 {
            return Err(Reason::Invalid);
        }
        let is_new = match phase {
            None => true,
            Some(Phase::Deleting(thread)) => thread != this_thread(),
            Some(Phase::Renamed) => !has_deleted_name(comm),
            Some(_) => false,
        };
        // These two are never freed, and MPI runs the program's callbacks on them until it ends.
        if is_new && comm != RSMPI_COMM_WORLD && comm != RSMPI_COMM_SELF {
            PMPI_Comm_set_attr(comm, key, ptr::null_mut());
        }
        is_new
    };
    let mut registry = registry();
    if is_new {
        release(registry.entries.remove(&address(comm)));
    }
    Ok(visit(registry.entries.entry(address(comm)).or_insert(Entry { phase: Phase::Live, adoption: None })))
}

/// # Safety
/// The handle must be that of a communicator.
unsafe fn has_deleted_name(comm: MPI_Comm) -> bool {
    let mut name = [0 as c_char; MPI_MAX_OBJECT_NAME as usize];
    // SAFETY: there is room for any name, which MPI ends with NUL.
    unsafe {
        PMPI_Comm_get_name(comm, name.as_mut_ptr(), &mut 0);
        CStr::from_ptr(name.as_ptr()) == DELETED_NAME
    }
}

fn release(entry: Option<Entry>) {
    if let Some(Entry { adoption: Some(Ok(state)), .. }) = entry {
        pool::release(state);
    }
}

/// Has `free` free a communicator, and then releases its state.
///
/// # Safety
/// The handle must be null or that of a live communicator.
pub unsafe fn while_freeing(comm: MPI_Comm, free: impl FnOnce() -> c_int) -> c_int {
    let thread = this_thread();
    // SAFETY: the caller promises it.
    if unsafe { with_entry(comm, |entry| entry.phase = Phase::Freeing(thread)) }.is_err() {
        return free();
    }
    EPOCH.fetch_add(1, Ordering::Release);
    let status = free();
    let mut registry = registry();
    let Some(entry) = registry.entries.get_mut(&address(comm)) else { return status };
    if entry.phase == Phase::Deleting(thread) {
        release(registry.entries.remove(&address(comm)));
    } else if entry.phase == Phase::Freeing(thread) && status != SUCCESS {
        entry.phase = Phase::Live;
    } else if entry.phase == Phase::Freeing(thread) {
        entry.phase = Phase::Deferred;
        if let Some(Ok(state)) = &mut entry.adoption {
            state.context.forget_plans();
        }
    }
    status
}

unsafe extern "C" fn attribute_deleted(comm: MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    EPOCH.fetch_add(1, Ordering::Release);
    let mut registry = registry();
    let Some(entry) = registry.entries.get_mut(&address(comm)) else { return SUCCESS };
    match entry.phase {
        Phase::Freeing(thread) if thread == this_thread() => entry.phase = Phase::Deleting(thread),
        Phase::Freeing(_) | Phase::Deferred => {
            entry.phase = Phase::Renamed;
            drop(registry);
            // SAFETY: a communicator can be used in its delete callbacks, and the name ends in NUL.
            unsafe { PMPI_Comm_set_name(comm, DELETED_NAME.as_ptr()) };
        }
        // The MPI library is freeing a communicator of its own, without passing through this library.
        _ => release(registry.entries.remove(&address(comm))),
    }
    SUCCESS
}
