//! A compiler and runtime for group communication, with a distributed sparse tensor engine on top.

// The command names the library as its other users do.
#[cfg(feature = "cli")]
extern crate self as goalc;

pub mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod collective;
#[cfg(feature = "cuda")]
pub mod device;
mod diagnostic;
mod error;
pub mod files;
pub mod interop;
pub mod lang;
pub mod model;
pub mod passes;
pub mod runtime;
pub mod schedule;
#[cfg(feature = "tensor")]
pub mod tensor;
#[cfg(test)]
mod testing;

pub use error::{Error, ErrorKind, Result};
