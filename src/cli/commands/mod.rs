//! The subcommands, one to a module. Each has its `Arguments` and a function `run`.

pub mod bench;
pub mod calibrate;
pub mod check;
pub mod completions;
#[cfg(feature = "tensor")]
pub mod contract;
pub mod convert;
pub mod draw;
#[cfg(feature = "tensor")]
pub mod eval;
pub mod fmt;
#[cfg(feature = "tensor")]
pub mod info;
pub mod optimize;
#[cfg(feature = "tensor")]
pub mod plan;
pub mod run;
pub mod simulate;
pub mod synthesize;
pub mod tune;
