//! The exported functions that start MPI and make and free communicators, and what goalc does around them.
//!
//! goalc sets itself up at the end of `MPI_Init`, the one moment at which it is safe to make a communicator. A program
//! that only uses MPI 4's sessions never comes here, and all its calls are passed on.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use goalc::{Error, ErrorKind};
use mpi::ffi::*;

use crate::log::{self, Reason};
use crate::native::{self, SUCCESS, call_mpi, export_both};
use crate::settings::{self, SETTINGS};
use crate::stack::on_large_stack;
use crate::{entry, gpu, persistent, pool, progress, record, registry};

export_both!(
    MPI_Init PMPI_Init(argc: *mut c_int, argv: *mut *mut *mut c_char),
    after_init(match settings::wants_progress_thread() {
        Ok(true) => call_mpi!(PMPI_Init_thread(argc, argv, RSMPI_THREAD_MULTIPLE, &mut 0 as *mut c_int)),
        _ => call_mpi!(PMPI_Init(argc, argv)),
    })
);
export_both!(
    MPI_Init_thread PMPI_Init_thread(argc: *mut c_int, argv: *mut *mut *mut c_char, wanted: c_int, given: *mut c_int),
    {
        let level = if let Ok(true) = settings::wants_progress_thread() { RSMPI_THREAD_MULTIPLE } else { wanted };
        after_init(call_mpi!(PMPI_Init_thread(argc, argv, level, given)))
    }
);
export_both!(
    MPI_Comm_free PMPI_Comm_free(comm: *mut MPI_Comm),
    around_free(comm, || call_mpi!(PMPI_Comm_free(comm)))
);
export_both!(
    MPI_Comm_disconnect PMPI_Comm_disconnect(comm: *mut MPI_Comm),
    around_free(comm, || call_mpi!(PMPI_Comm_disconnect(comm)))
);

/// Exports functions whose last argument gets a new communicator. A nonblocking collective may not wait for other ranks,
/// and so cannot set one up, but these calls may.
macro_rules! constructors {
    ($($name:ident($parent:ident: MPI_Comm $(, $argument:ident: $type:ty)*);)*) => {$(
        pastey::paste! {
            export_both!($name [<P $name>]($parent: MPI_Comm, $($argument: $type,)* made: *mut MPI_Comm), {
                let (inside, status) = (record::enter(), call_mpi!([<P $name>]($parent, $($argument,)* made)));
                if status == SUCCESS && *made != RSMPI_COMM_NULL {
                    inside.iter().for_each(|inside| inside.made($parent, *made));
                    if progress::is_assured() {
                        registry::set_up_in_advance(*made);
                    }
                }
                status
            });
        }
    )*};
}

type Integers = *const c_int;

constructors! {
    MPI_Comm_dup(comm: MPI_Comm);
    MPI_Comm_dup_with_info(comm: MPI_Comm, info: MPI_Info);
    MPI_Comm_split(comm: MPI_Comm, colour: c_int, key: c_int);
    MPI_Comm_split_type(comm: MPI_Comm, kind: c_int, key: c_int, info: MPI_Info);
    MPI_Comm_create(comm: MPI_Comm, group: MPI_Group);
    MPI_Comm_create_group(comm: MPI_Comm, group: MPI_Group, tag: c_int);
    MPI_Cart_create(comm: MPI_Comm, axes: c_int, extents: Integers, periodic: Integers, reorder: c_int);
    MPI_Cart_sub(comm: MPI_Comm, kept: Integers);
    MPI_Graph_create(comm: MPI_Comm, nodes: c_int, ends: Integers, edges: Integers, reorder: c_int);
    MPI_Dist_graph_create(
        comm: MPI_Comm, count: c_int, sources: Integers, degrees: Integers, destinations: Integers, weights: Integers,
        info: MPI_Info, reorder: c_int
    );
    MPI_Dist_graph_create_adjacent(
        comm: MPI_Comm, in_degree: c_int, sources: Integers, in_weights: Integers, out_degree: c_int, destinations: Integers,
        out_weights: Integers, info: MPI_Info, reorder: c_int
    );
}

/// # Safety
/// The pointer must be the argument of the program's call, which `free` makes.
unsafe fn around_free(comm: *const MPI_Comm, free: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller promises it. MPI reports a null pointer.
    let Some(&comm) = (unsafe { comm.as_ref() }) else { return free() };
    // SAFETY: as above.
    let status = unsafe { registry::while_freeing(comm, free) };
    record::forget_communicator(comm);
    status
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
        native::start();
        let settings = SETTINGS.digest();
        let has_profiler = entry::COLLECTIVES.iter().any(|name| native::has_profiler(name));
        let has_driver = SETTINGS.is_on && gpu::load_driver();
        let lacks_callback = !(SETTINGS.is_on && progress::register());
        let own = [settings, -settings, has_profiler.into(), has_driver.into(), lacks_callback.into()];
        let [highest, negated_lowest, any_has_profiler, any_has_driver, any_lacks_callback] =
            native::largest(RSMPI_COMM_WORLD, own);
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
            registry::close(Reason::Setting);
        } else {
            open(any_lacks_callback == 0);
        }
        // `MPI_Finalize` first deletes the attributes of `MPI_COMM_SELF`, and this one, as the oldest, last.
        PMPI_Comm_set_attr(RSMPI_COMM_SELF, registry::create_key(finalize), std::ptr::null_mut());
        SETTINGS.recording.iter().for_each(|folder| record::start(folder));
    }
}

/// Starts to take over collectives.
///
/// # Safety
/// As for [`start`].
unsafe fn open(has_callbacks: bool) {
    // SAFETY: the caller promises it.
    unsafe {
        let mut level = 0;
        PMPI_Query_thread(&mut level);
        if SETTINGS.has_progress_thread && level < RSMPI_THREAD_MULTIPLE {
            log::fail(Error::new(ErrorKind::Usage, "GOALC_PROGRESS_THREAD needs an MPI with MPI_THREAD_MULTIPLE"));
        }
        progress::start(has_callbacks, SETTINGS.has_progress_thread);
        registry::open();
        // Setting up makes the ranks wait for each other, which a program may not expect of its first broadcast.
        let _ = registry::state(RSMPI_COMM_WORLD);
    }
}

unsafe extern "C" fn finalize(_: MPI_Comm, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    record::finish();
    progress::stop();
    persistent::close();
    registry::close(if SETTINGS.is_on { Reason::NotInitialized } else { Reason::Setting });
    pool::close();
    SUCCESS
}
