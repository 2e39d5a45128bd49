//! Loads schedules onto ranks and runs them, on threads or over MPI. It knows nothing of tensors.

mod bind;
mod calibrate;
mod channel;
pub mod collective;
mod communicator;
mod consult;
mod engine;
#[cfg(feature = "cuda")]
mod gpu;
mod handle;
mod load;
mod lower;
mod memory;
mod plan;
mod program;
mod progress;
mod ready;
mod ring;
mod run;
#[cfg(feature = "cuda")]
mod staging;
#[cfg_attr(not(feature = "cuda"), path = "no_streams.rs")]
mod streams;
#[cfg(test)]
mod tests;
mod traffic;
mod transport;
mod trial;
mod wait;

pub use bind::{Arguments, Bind};
pub use communicator::{Communicator, Options};
pub use plan::{Plan, Request, Scope, scope};
pub use trial::Trial;

pub(crate) use memory::Span;
