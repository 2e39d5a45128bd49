//! Tells communicators when MPI is finalised.
//!
//! Safe Rust can drop `mpi`'s `Universe`, which finalises MPI, while a goalc communicator lives on. MPI deletes the
//! attributes of `MPI_COMM_SELF` before it does anything else in `MPI_Finalize` (MPI 3.1, section 8.7.1), so the callback
//! of one such attribute shuts those communicators down in time.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io::Write;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once, PoisonError};

use goalc_base::{Error, Result};
use mpi::ffi::*;

use super::shutdown::{ShutdownGuard, ShutdownSwitch, after_shutdown};

static SWITCHES: Mutex<Vec<ShutdownSwitch>> = Mutex::new(Vec::new());
/// `MPI_Finalized` says so only when `MPI_Finalize` is over, which another thread must not rely on.
static FINALIZE_HAS_BEGUN: AtomicBool = AtomicBool::new(false);

/// Whether it is too late to call MPI.
pub fn is_finalized() -> bool {
    let mut is_over = 0;
    // SAFETY: it may be called at any time, and writes one integer.
    unsafe { PMPI_Finalized(&mut is_over) };
    is_over != 0 || FINALIZE_HAS_BEGUN.load(Ordering::Acquire)
}

/// A guard that is shut down when MPI is finalised. It starts held.
pub fn guard_against_finalize() -> Result<ShutdownGuard> {
    static ATTRIBUTE: Once = Once::new();
    let mut switches = SWITCHES.lock().unwrap_or_else(PoisonError::into_inner);
    if is_finalized() {
        return Err(after_shutdown());
    } else if !mpi::is_initialized() {
        return Err(Error::usage("MPI has not been initialised"));
    }
    // SAFETY: MPI is running, and neither the key nor the attribute has any data.
    ATTRIBUTE.call_once(|| unsafe {
        let mut key = 0;
        PMPI_Comm_create_keyval(Some(do_not_copy), Some(on_finalize), &mut key, ptr::null_mut());
        PMPI_Comm_set_attr(RSMPI_COMM_SELF, key, ptr::null_mut());
    });
    let (mut guard, switch) = ShutdownGuard::new();
    guard.hold()?;
    switches.retain(ShutdownSwitch::is_connected);
    switches.push(switch);
    Ok(guard)
}

/// Keeps the attribute off duplicates of `MPI_COMM_SELF`, whose freeing would otherwise look like the end.
unsafe extern "C" fn do_not_copy(
    _: MPI_Comm,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    is_copied: *mut c_int,
) -> c_int {
    // SAFETY: MPI passes the address of its flag.
    unsafe { *is_copied = 0 };
    MPI_SUCCESS as c_int
}

extern "C" fn on_finalize(_: MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    let switches = SWITCHES.lock().unwrap_or_else(PoisonError::into_inner);
    if !switches.iter().all(ShutdownSwitch::try_shut_down) {
        abort_job(&Error::usage("MPI is being finalised while a schedule is running"));
    }
    FINALIZE_HAS_BEGUN.store(true, Ordering::Release);
    MPI_SUCCESS as c_int
}

/// Prints an error, and ends every process with its exit status.
pub fn abort_job(error: &Error) -> ! {
    let status = error.kind().exit_status().into();
    // One write keeps the ranks' reports apart. There is nowhere left to report its failure.
    _ = std::io::stderr().write_all(format!("error: {error}\n").as_bytes());
    goalc_base::files::discard_unfinished();
    if !is_finalized() {
        // SAFETY: it takes no pointers.
        unsafe { PMPI_Abort(RSMPI_COMM_WORLD, status) };
    }
    std::process::exit(status)
}
