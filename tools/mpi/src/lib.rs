//! `libgoalc_mpi.so`: MPI's blocking collectives by way of goalc, and the C interface of `include/goalc.h`.
//!
//! A program that its MPI runs must give the same results under this library. So the ranks of a communicator must
//! never disagree on whether goalc or MPI runs a call: that depends only on what MPI requires to be the same on all
//! ranks, or on what the ranks have told each other.
//!
//! A call passes through these modules, each of which uses only those after it:
//!
//! 1. `entry` and `lifecycle` export MPI's functions, and `api` those of `goalc.h`.
//! 2. `registry` finds the context of the call's communicator, and `pool` makes and reuses contexts.
//! 3. `arguments` reads the call. If it only moves data, `transfer` finds out how much, with `envelope`'s messages.
//! 4. `context` runs it as a `job`, if `admission` finds it worth a plan.
//! 5. `buffer`, `reduction` and `gpu` translate the program's memory and operations, and `native` reaches MPI.

mod admission;
mod api;
mod arguments;
mod buffer;
mod context;
mod entry;
mod envelope;
mod gpu;
mod job;
mod lifecycle;
mod log;
mod native;
mod pool;
mod reduction;
mod registry;
mod settings;
mod stack;
mod transfer;

// The bindings do not notice a change of `MPICC`. Open MPI's handles are pointers, and MPICH's are integers.
const _: () = assert!(
    cfg!(open_mpi) == (size_of::<mpi::ffi::MPI_Comm>() > 4),
    "the bindings were built for another MPI: use a --target-dir for each, or run `cargo clean`"
);
