//! Executes one rank's part of a schedule: the online scheduler, and the state of the runs that it drives.

pub mod bind;
pub mod executable;
pub mod handle;
pub mod progress_thread;
mod ready_set;
pub mod run;
pub mod scheduler;
#[cfg_attr(not(feature = "cuda"), path = "no_streams.rs")]
pub mod streams;
mod traffic;
pub mod wait;
