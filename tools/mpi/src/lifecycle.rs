//! The exported functions that start MPI and free communicators, and what goalc does around them.
//!
//! goalc sets itself up at the end of `MPI_Init`, the one moment at which it is safe to make a communicator. A program
//! that only uses MPI 4's sessions never comes here, and all its calls are passed on.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use goalc::{Error, ErrorKind};
use mpi::ffi::{MPI_Comm, PMPI_Comm_set_attr, RSMPI_COMM_SELF, RSMPI_COMM_WORLD};

use crate::log::{self, Reason};
use crate::native::{self, SUCCESS, call_mpi, export};
use crate::settings::SETTINGS;
use crate::stack::on_large_stack;
use crate::{entry, gpu, pool, registry};

/// Exports a function that does the same under its `MPI_` and its `PMPI_` name.
macro_rules! export_both {
    ($name:ident $profiled:ident $arguments:tt, $body:expr) => {
        export!($name $profiled $arguments, $body, $body);
    };
}

export_both!(
    MPI_Init PMPI_Init(argc: *mut c_int, argv: *mut *mut *mut c_char),
    after_init(call_mpi!(PMPI_Init(argc, argv)))
);
export_both!(
    MPI_Init_thread PMPI_Init_thread(argc: *mut c_int, argv: *mut *mut *mut c_char, wanted: c_int, given: *mut c_int),
    after_init(call_mpi!(PMPI_Init_thread(argc, argv, wanted, given)))
);
export_both!(
    MPI_Comm_free PMPI_Comm_free(comm: *mut MPI_Comm),
    around_free(comm, || call_mpi!(PMPI_Comm_free(comm)))
);
export_both!(
    MPI_Comm_disconnect PMPI_Comm_disconnect(comm: *mut MPI_Comm),
    around_free(comm, || call_mpi!(PMPI_Comm_disconnect(comm)))
);

/// # Safety
/// The pointer must be the argument of the program's call, which `free` makes.
unsafe fn around_free(comm: *const MPI_Comm, free: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller promises it. MPI reports a null pointer.
    unsafe { if comm.is_null() { free() } else { registry::while_freeing(*comm, free) } }
}

/// # Safety
/// The status must be that of the call that initialises MPI.
unsafe fn after_init(status: c_int) -> c_int {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    // An MPI library may implement one of the two functions by the other.
    if status == SUCCESS && !HAS_STARTED.swap(true, Ordering::Relaxed) {
        // SAFETY: all ranks have just initialised MPI.
        on_large_stack(|| unsafe { start() });
    }
    status
}

/// # Safety
/// All ranks of `MPI_COMM_WORLD` must call this, before the program can use MPI.
unsafe fn start() {
    // SAFETY: the caller promises it.
    unsafe {
        log::start(RSMPI_COMM_WORLD);
        let settings = SETTINGS.digest();
        let has_profiler = entry::COLLECTIVES.iter().any(|name| native::has_profiler(name));
        let has_driver = SETTINGS.is_on && gpu::load_driver();
        let own = [settings, -settings, has_profiler.into(), has_driver.into()];
        let [highest, negated_lowest, any_has_profiler, any_has_driver] = native::largest(RSMPI_COMM_WORLD, own);
        if highest != -negated_lowest {
            let message =
                "the ranks have different GOALC_ variables or machine files; Open MPI passes one on with `-x NAME`";
            log::fail(Error::new(ErrorKind::Usage, message));
        }
        if SETTINGS.is_on {
            pool::open(any_has_driver == 1);
        }
        // The runtime has just called `PMPI_` collectives itself, which must not count as the program's.
        entry::TAKES_PROFILED_CALLS.store(any_has_profiler == 1, Ordering::Relaxed);
        if !SETTINGS.is_on {
            return registry::close(Reason::Setting);
        }
        registry::open();
        // Setting up makes the ranks wait for each other, which a program may not expect of its first broadcast.
        let _ = registry::state(RSMPI_COMM_WORLD);
        // `MPI_Finalize` first deletes the attributes of `MPI_COMM_SELF`, and this one, as the oldest, last.
        PMPI_Comm_set_attr(RSMPI_COMM_SELF, registry::create_key(finalize), std::ptr::null_mut());
    }
}

unsafe extern "C" fn finalize(_: MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    registry::close(Reason::NotInitialized);
    pool::close();
    SUCCESS
}
