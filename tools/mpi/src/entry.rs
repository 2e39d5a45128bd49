//! The exported collectives, for C and Fortran. Each offers its call to goalc, and otherwise passes it on to MPI.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Op};

use crate::arguments::Caller;
use crate::buffer::List;
use crate::job::Job;
use crate::log::{Reason, Tally};
use crate::native::{SUCCESS, call_mpi, export};
use crate::pool::State;
use crate::registry;
use crate::transfer::{Completion, Transfer};

/// Whether the `PMPI_` names are offered to goalc too, because some rank has a profiler that calls them.
pub static TAKES_PROFILED_CALLS: AtomicBool = AtomicBool::new(false);

thread_local! {
    static PASSED_ON: Cell<u64> = const { Cell::new(0) };
}

/// See `goalc.h`.
#[unsafe(no_mangle)]
pub extern "C" fn goalc_calls_passed_on() -> u64 {
    PASSED_ON.get()
}

/// What `arguments` makes of a call.
trait Runnable {
    /// Runs the call, or says why all ranks leave it to MPI.
    ///
    /// # Safety
    /// All ranks of `comm`, which this is the state of, must be making the call.
    unsafe fn run(&self, state: &mut State, comm: MPI_Comm) -> Result<Completion, Reason>;
}

impl Runnable for Job {
    #[inline(always)]
    unsafe fn run(&self, state: &mut State, comm: MPI_Comm) -> Result<Completion, Reason> {
        // SAFETY: the caller promises it.
        unsafe { state.context.try_run(comm, self) }.map(|()| Completion::default())
    }
}

impl Runnable for Transfer {
    #[inline(always)]
    unsafe fn run(&self, state: &mut State, comm: MPI_Comm) -> Result<Completion, Reason> {
        // SAFETY: the caller promises it.
        unsafe { state.transfers.run(&mut state.context, comm, self) }
    }
}

/// The status of the call that the program is making, unless it is still to be passed on.
///
/// # Safety
/// The program must be in a collective on the communicator.
#[inline(always)]
unsafe fn offer<R: Runnable>(
    tally: &'static Tally,
    comm: MPI_Comm,
    read: impl FnOnce(Caller) -> Result<R, Reason>,
) -> Option<c_int> {
    // SAFETY: the caller promises it.
    let outcome = unsafe {
        registry::state(comm).and_then(|state| {
            let caller = Caller { rank: state.context.rank, size: state.context.size };
            read(caller)?.run(state, comm)
        })
    };
    let passed_on = outcome.map_or_else(Some, |completion| completion.passed_on);
    tally.count(passed_on.map_or(Ok(()), Err));
    if passed_on.is_some() {
        PASSED_ON.set(PASSED_ON.get() + 1);
    }
    if !outcome.ok()?.is_truncated {
        return Some(SUCCESS);
    }
    let status = ffi::MPI_ERR_TRUNCATE as c_int;
    // SAFETY: the communicator is live. Its state is no longer in use, so the handler may call MPI as it likes.
    unsafe { ffi::PMPI_Comm_call_errhandler(comm, status) };
    Some(status)
}

/// The C type of a kind of argument, given those of a count and of a displacement.
macro_rules! c_type {
    (Source, $($_:ty),*) => { *const c_void };
    (Target, $($_:ty),*) => { *mut c_void };
    (Count, $count:ty, $_:ty) => { $count };
    (Counts, $count:ty, $_:ty) => { *const $count };
    (Places, $_:ty, $place:ty) => { *const $place };
    (Type, $($_:ty),*) => { MPI_Datatype };
    (Op, $($_:ty),*) => { MPI_Op };
    (Root, $($_:ty),*) => { c_int };
}

/// An argument as `arguments` takes it.
macro_rules! widen {
    (Count, $value:ident) => {
        $value as i64
    };
    (Counts, $list:ident) => {
        List::new($list)
    };
    (Places, $list:ident) => {
        List::new($list)
    };
    ($other:ident, $value:ident) => {
        $value
    };
}

/// Exports a collective under its `MPI_` and its `PMPI_` name. `$read` is its method of [`Caller`].
macro_rules! c_function {
    ($name:ident $profiled:ident, $count:ty, $place:ty, $read:ident($($argument:ident: $kind:ident),*)) => {
        #[expect(non_snake_case, reason = "it is named after its function")]
        mod $name {
            use super::*;

            #[allow(clippy::unnecessary_cast, reason = "counts have 32 or 64 bits")]
            #[allow(clippy::too_many_arguments, reason = "they are MPI's")]
            pub unsafe fn offer_or_pass_on($($argument: c_type!($kind, $count, $place),)* comm: MPI_Comm) -> c_int {
                static TALLY: Tally = Tally::new(stringify!($name));
                // SAFETY: the arguments are the program's, to the MPI function of this name.
                unsafe {
                    offer(&TALLY, comm, |caller| caller.$read($(widen!($kind, $argument)),*))
                        .unwrap_or_else(|| call_mpi!($profiled($($argument,)* comm)))
                }
            }
        }

        export!(
            $name $profiled($($argument: c_type!($kind, $count, $place),)* comm: MPI_Comm),
            $name::offer_or_pass_on($($argument,)* comm),
            match TAKES_PROFILED_CALLS.load(Ordering::Relaxed) {
                true => $name::offer_or_pass_on($($argument,)* comm),
                false => call_mpi!($profiled($($argument,)* comm)),
            }
        );
    };
}

/// Open MPI's Fortran bindings call `PMPI_` themselves, so they are replaced too. MPICH's call the C functions.
#[cfg(open_mpi)]
mod fortran {
    use std::ffi::{CStr, c_void};
    use std::sync::LazyLock;

    /// Fortran marks `MPI_IN_PLACE` and `MPI_BOTTOM` by the addresses of two common blocks.
    pub fn buffer(address: *mut c_void) -> *mut c_void {
        fn find(names: [&CStr; 4]) -> [usize; 4] {
            // SAFETY: the names end in NUL.
            names.map(|name| unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.addr())
        }
        static MARKS: LazyLock<[[usize; 4]; 2]> = LazyLock::new(|| {
            [
                find([
                    c"mpi_fortran_in_place_",
                    c"mpi_fortran_in_place",
                    c"mpi_fortran_in_place__",
                    c"MPI_FORTRAN_IN_PLACE",
                ]),
                find([c"mpi_fortran_bottom_", c"mpi_fortran_bottom", c"mpi_fortran_bottom__", c"MPI_FORTRAN_BOTTOM"]),
            ]
        });
        match MARKS.iter().position(|marks| !address.is_null() && marks.contains(&address.addr())) {
            Some(0) => crate::buffer::in_place().cast_mut(),
            Some(_) => std::ptr::null_mut(),
            None => address,
        }
    }
}

/// Fortran passes everything by address, and handles as integers.
#[cfg(open_mpi)]
macro_rules! from_fortran {
    (Source, $address:ident) => {
        fortran::buffer($address.cast())
    };
    (Target, $address:ident) => {
        fortran::buffer($address.cast())
    };
    (Counts, $address:ident) => {
        $address
    };
    (Places, $address:ident) => {
        $address
    };
    (Type, $address:ident) => {
        ffi::RSMPI_Type_f2c(*$address)
    };
    (Op, $address:ident) => {
        ffi::RSMPI_Op_f2c(*$address)
    };
    ($integer:ident, $address:ident) => {
        *$address
    };
}

macro_rules! fortran_functions {
    ([$($symbol:expr),*] $name:ident $arguments:tt) => { $(fortran_functions!($symbol => $name $arguments);)* };
    ($symbol:expr => $name:ident($($argument:ident: $kind:ident),*)) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn entry($($argument: *mut c_int,)* comm: *const c_int, error: Option<&mut c_int>) {
                // SAFETY: the arguments are the program's, to the MPI subroutine of this name.
                let status = unsafe { $name($(from_fortran!($kind, $argument),)* ffi::RSMPI_Comm_f2c(*comm)) };
                if let Some(error) = error {
                    *error = status;
                }
            }
        };
    };
}

macro_rules! collectives {
    ($($read:ident $arguments:tt: $name:ident $profiled:ident $upper:ident $($large:ident $large_profiled:ident)?;)*) => {
        /// The names of the C functions.
        pub const COLLECTIVES: &[&str] = &[$(stringify!($name),)*];
        $(
            c_function!($name $profiled, c_int, c_int, $read $arguments);
            $(
                #[cfg(large_counts)]
                c_function!($large $large_profiled, ffi::MPI_Count, ffi::MPI_Aint, $read $arguments);
            )?
            #[cfg(open_mpi)]
            fortran_functions!(
                [
                    concat!("mpi_", stringify!($read)),
                    concat!("mpi_", stringify!($read), "_"),
                    concat!("mpi_", stringify!($read), "__"),
                    concat!("mpi_", stringify!($read), "_f08_"),
                    stringify!($upper)
                ]
                $name $arguments
            );
        )*
    };
}

collectives! {
    barrier(): MPI_Barrier PMPI_Barrier MPI_BARRIER;
    bcast(data: Target, count: Count, datatype: Type, root: Root):
        MPI_Bcast PMPI_Bcast MPI_BCAST MPI_Bcast_c PMPI_Bcast_c;
    reduce(src: Source, dst: Target, count: Count, datatype: Type, op: Op, root: Root):
        MPI_Reduce PMPI_Reduce MPI_REDUCE MPI_Reduce_c PMPI_Reduce_c;
    allreduce(src: Source, dst: Target, count: Count, datatype: Type, op: Op):
        MPI_Allreduce PMPI_Allreduce MPI_ALLREDUCE MPI_Allreduce_c PMPI_Allreduce_c;
    scan(src: Source, dst: Target, count: Count, datatype: Type, op: Op):
        MPI_Scan PMPI_Scan MPI_SCAN MPI_Scan_c PMPI_Scan_c;
    exscan(src: Source, dst: Target, count: Count, datatype: Type, op: Op):
        MPI_Exscan PMPI_Exscan MPI_EXSCAN MPI_Exscan_c PMPI_Exscan_c;
    reduce_scatter_block(src: Source, dst: Target, count: Count, datatype: Type, op: Op):
        MPI_Reduce_scatter_block PMPI_Reduce_scatter_block MPI_REDUCE_SCATTER_BLOCK
        MPI_Reduce_scatter_block_c PMPI_Reduce_scatter_block_c;
    reduce_scatter(src: Source, dst: Target, counts: Counts, datatype: Type, op: Op):
        MPI_Reduce_scatter PMPI_Reduce_scatter MPI_REDUCE_SCATTER MPI_Reduce_scatter_c PMPI_Reduce_scatter_c;
    gather(src: Source, sent: Count, from: Type, dst: Target, count: Count, to: Type, root: Root):
        MPI_Gather PMPI_Gather MPI_GATHER MPI_Gather_c PMPI_Gather_c;
    scatter(src: Source, sent: Count, from: Type, dst: Target, count: Count, to: Type, root: Root):
        MPI_Scatter PMPI_Scatter MPI_SCATTER MPI_Scatter_c PMPI_Scatter_c;
    allgather(src: Source, sent: Count, from: Type, dst: Target, count: Count, to: Type):
        MPI_Allgather PMPI_Allgather MPI_ALLGATHER MPI_Allgather_c PMPI_Allgather_c;
    alltoall(src: Source, sent: Count, from: Type, dst: Target, count: Count, to: Type):
        MPI_Alltoall PMPI_Alltoall MPI_ALLTOALL MPI_Alltoall_c PMPI_Alltoall_c;
    gatherv(src: Source, sent: Count, from: Type, dst: Target, counts: Counts, places: Places, to: Type, root: Root):
        MPI_Gatherv PMPI_Gatherv MPI_GATHERV MPI_Gatherv_c PMPI_Gatherv_c;
    scatterv(src: Source, counts: Counts, places: Places, from: Type, dst: Target, count: Count, to: Type, root: Root):
        MPI_Scatterv PMPI_Scatterv MPI_SCATTERV MPI_Scatterv_c PMPI_Scatterv_c;
    allgatherv(src: Source, sent: Count, from: Type, dst: Target, counts: Counts, places: Places, to: Type):
        MPI_Allgatherv PMPI_Allgatherv MPI_ALLGATHERV MPI_Allgatherv_c PMPI_Allgatherv_c;
    alltoallv(src: Source, sent: Counts, origins: Places, from: Type, dst: Target, counts: Counts, places: Places, to: Type):
        MPI_Alltoallv PMPI_Alltoallv MPI_ALLTOALLV MPI_Alltoallv_c PMPI_Alltoallv_c;
}

// The one binding of MPICH that calls `PMPI_` itself.
#[cfg(not(open_mpi))]
fortran_functions!("mpi_barrier_f08_" => MPI_Barrier());
