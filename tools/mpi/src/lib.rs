//! `libgoalc_mpi.so`: MPI's collectives by way of goalc, and the C interface of `include/goalc.h`.
//!
//! A program that its MPI runs must give the same results under this library. So the ranks of a communicator must
//! never disagree on whether goalc or MPI runs a call: that depends only on what MPI requires to be the same on all
//! ranks, or on what the ranks have told each other.
//!
//! A call passes through these modules, each of which uses only those after it:
//!
//! 1. `entry`, `fortran` and `lifecycle` export MPI's functions, and `api` those of `goalc.h`. `offer` takes a collective,
//!    and `record` writes down any call.
//! 2. `registry` finds the state of the call's communicator, and `pool` makes and reuses states.
//! 3. `arguments` reads the call.
//! 4. A nonblocking or `persistent` call, or an `exchange` with a `neighbourhood`, becomes an `operation`. `progress`
//!    advances the `queue` that runs it, and `request` tells the program of its end.
//! 5. If the call only moves data, `transfer` finds out how much, with `envelope`'s messages.
//! 6. `context` runs it as a `job`, if `admission` finds it worth a plan.
//! 7. `buffer`, `strides`, `reduction` and `gpu` translate the program's memory and operations, and `native` reaches MPI.

mod admission;
mod api;
mod arguments;
mod buffer;
mod context;
mod entry;
mod envelope;
mod exchange;
#[cfg(open_mpi)]
mod fortran;
mod gpu;
mod job;
mod lifecycle;
mod log;
mod native;
mod neighbourhood;
mod offer;
mod operation;
mod persistent;
mod pool;
mod progress;
mod queue;
mod record;
mod reduction;
mod registry;
mod request;
mod settings;
mod stack;
mod strides;
mod transfer;

// The bindings do not notice a change of `MPICC`. Open MPI's handles are pointers, and MPICH's are integers.
const _: () = assert!(
    cfg!(open_mpi) == (size_of::<mpi::ffi::MPI_Comm>() > 4),
    "the bindings were built for another MPI: use a --target-dir for each, or run `cargo clean`"
);
