//! Executes one rank's part of a schedule: the online scheduler, and the state of the runs that it drives.
//!
//! Loading turns the part into an [`Executable`](executable::Executable), a graph of steps. A [`Run`](run::Run) counts
//! each step's unmet dependencies, and the [`Scheduler`](scheduler::Scheduler) starts a step as soon as its count is zero.
//! So steps run in the order in which their data arrives, and a late peer delays only what depends on it. The method is
//! that of Hoefler, Siebert and Lumsdaine, "Group Operation Assembly Language", ICPP 2009. A run of a few small steps is
//! first tried `in_order`.
//!
//! # Why the host's buffers are safe
//!
//! A run holds raw pointers to borrowed buffers, and so do the transport's requests. Every call that starts a run
//! therefore returns only when the run has finished or the job has failed, after which no pointer is used again. A panic
//! is no third way out: all that drives a run goes through `Scheduler::or_fail`, which makes a failure of it.

pub mod arguments;
pub mod array;
pub mod bind;
mod bindings;
pub mod executable;
#[cfg(feature = "gemm")]
mod gemm;
pub mod handle;
pub mod in_order;
pub mod kernels;
mod local_work;
pub mod panics;
pub mod progress_thread;
mod ready_set;
pub mod run;
pub mod scheduler;
mod stall;
pub mod step_states;
#[cfg_attr(not(feature = "cuda"), path = "no_streams.rs")]
pub mod streams;
mod traffic;
pub mod wait;
