//! Groups of options that several subcommands have.

pub mod changes;
pub mod kind;
pub mod paths;
#[cfg(feature = "tensor")]
pub mod planning;
pub mod prediction;
#[cfg(feature = "tensor")]
pub mod reading;
pub mod recording;
pub mod schedule;
pub mod symmetry;
pub mod values;
