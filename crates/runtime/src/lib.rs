//! Loads schedules onto ranks and runs them, on threads or over MPI. It knows nothing of tensors.
//!
//! Each module uses only those listed before it:
//!
//! | Module | Job |
//! |---|---|
//! | `options`, `memory` | A communicator's settings; raw memory, and the built-in reductions on it |
//! | `transport` | Moves bytes between ranks: through shared memory, between threads, or by MPI |
//! | `execute` | The online scheduler, which starts each operation once its dependencies are met |
//! | `communicator` | One rank's handle on a group, and the exchanges by which the ranks agree |
//! | `plan` | A schedule that is ready to run, and the blocking and nonblocking ways to run it |
//! | `load` | Checks and optimises a schedule, and lowers this rank's part to a plan |
//! | `measure` | Times and verifies plans, and calibrates the machine model |
//! | `collective` | MPI's collectives, as plans of the library's schedules |

pub mod collective;
mod communicator;
mod execute;
mod load;
mod measure;
mod memory;
mod options;
mod plan;
#[cfg(test)]
mod tests;
mod transport;

pub use communicator::Communicator;
pub use execute::arguments::{Arguments, RawArgument};
pub use execute::array::{Array, ArrayMut};
pub use execute::bind::Bind;
pub use measure::harness::Harness;
pub use options::Options;
pub use plan::Plan;
pub use plan::detached::Detached;
pub use plan::scope::{Request, Scope, scope};
#[cfg(feature = "mpi")]
pub use transport::mpi_domain::{MpiDomain, TagBlock};
