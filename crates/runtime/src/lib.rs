//! Loads schedules onto ranks and runs them, on threads or over MPI. It knows nothing of tensors.

pub mod collective;
mod communicator;
mod execute;
mod load;
mod measure;
mod memory;
mod plan;
#[cfg(test)]
mod tests;
mod transport;

pub use crate::communicator::{Communicator, Options};
pub use crate::execute::bind::{Arguments, Bind};
pub use crate::measure::harness::Trial;
pub use crate::plan::{Plan, Request, Scope, scope};
#[cfg(feature = "mpi")]
pub use crate::transport::mpi_domain::{MpiDomain, TagBlock};

pub(crate) use crate::memory::Span;
