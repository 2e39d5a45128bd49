//! Runs schedules: on threads, or on the processes of an MPI communicator.
//!
//! ```
//! use goalc::lang::{Instance, Template};
//! use goalc::passes::Pass;
//! use goalc::runtime::{Bind, Communicator, Options};
//!
//! let ring = Template::open("allreduce/ring")?;
//! let sums = Communicator::threads(3, &Options::default(), |world| {
//!     let plan = world.load(&ring, &Instance::new().define("n", 2), Pass::ALL)?;
//!     let (mine, mut sum) = ([1.0, world.rank() as f64], [0.0; 2]);
//!     plan.run([Bind::input("src", &mine), Bind::output("dst", &mut sum)])?;
//!     Ok(sum)
//! })?;
//! assert_eq!(sums, [[3.0, 3.0]; 3]);
//! # Ok::<(), goalc::Error>(())
//! ```

mod bind;
mod calibrate;
mod channel;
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
