//! The command as a process: its ranks, its output, and how it ends.

#[cfg(feature = "mpi")]
pub mod command_line;
pub mod exit;
pub mod job;
pub mod launcher;
pub mod output;
