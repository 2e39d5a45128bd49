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

pub use goalc_runtime::{
    Arguments, Array, ArrayMut, Bind, Communicator, Harness, Options, Plan, Request, Scope, scope,
};
#[doc(hidden)]
pub use goalc_runtime::{Detached, RawArgument};
#[cfg(feature = "mpi")]
#[doc(hidden)]
pub use goalc_runtime::{MpiDomain, TagBlock};
