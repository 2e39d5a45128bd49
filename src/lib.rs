//! A compiler and runtime for group communication, with a distributed sparse tensor engine on top.
//!
//! # Schedules
//!
//! A schedule says what each rank sends, receives and computes. Loading it proves that it finishes and does what it
//! claims, and optimises it. Here the ranks are threads; `Communicator::from_mpi` makes them MPI processes.
//!
//! ```
//! use goalc::lang::{Instance, Template};
//! use goalc::passes::Pass;
//! use goalc::runtime::{Bind, Communicator, Options};
//!
//! let chain = Template::parse("chain", "
//!     inout data: i64[2]
//!     implements bcast(data, 0)
//!     rank r in 0..num_ranks {
//!       if r > 0 { recv data from r - 1 }
//!       if r < num_ranks - 1 { send data to r + 1 }
//!     }")?;
//! let copies = Communicator::threads(3, &Options::default(), |world| {
//!     let mut data = if world.rank() == 0 { [4_i64, 2] } else { [0, 0] };
//!     world.load(&chain, &Instance::new(), Pass::ALL)?.run([Bind::output("data", &mut data)])?;
//!     Ok(data)
//! })?;
//! assert_eq!(copies, [[4, 2]; 3]);
//! # Ok::<(), goalc::Error>(())
//! ```
//!
//! [`collective`] picks a built-in schedule for each of MPI's collectives, and [`synthesis`] makes one for a network's
//! wiring.
//!
//! # Tensors
//!
//! ```
//! # #[cfg(feature = "tensor")] {
//! use goalc::tensor::{Engine, Tensor};
//!
//! let a = Tensor::from_coordinates(&[2, 2], &[&[0u32, 1], &[1, 0]], vec![2.0, 3.0])?;
//! let x = Tensor::from_dense(&[2], vec![1.0, 10.0])?;
//! let y = Engine::new().einsum("ij,jk,k->i", &[&a, &a, &x])?;
//! assert_eq!(y.to_dense::<f64>()?, [6.0, 60.0]);
//! # }
//! # Ok::<(), goalc::Error>(())
//! ```
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `tensor` | yes | The module `tensor` |
//! | `cuda` | yes | The module `device`. NVIDIA's libraries are loaded at run time, so the build needs none. |
//! | `gemm` | yes | The built-in kernel `gemm` of schedules |
//! | `cli` | yes | The command `goalc` |
//! | `mpi` | no | Ranks as MPI processes. The build needs MPI and libclang. |
//!
//! # What keeps working
//!
//! Later releases keep all that these pages show, the two languages, the command's options, exit statuses and JSON fields,
//! and they read every file that this one writes. They may add to any of these, also to a `#[non_exhaustive]` type.
//!
//! They may change:
//!
//! - items that are hidden from these pages, which serve goalc's own command, bindings and tests;
//! - the wording of messages and reports, though not an error's [`ErrorKind`];
//! - which algorithm, rewrite or plan is chosen, and with it the last digits of floating-point results;
//! - what `serde` makes of a value, and what ranks send each other: all ranks of a job must be of one release.
//!
//! Three other crates' types appear in signatures: [`Complex`], from `num-complex` 0.4, [`struct@f16`] and [`bf16`], from
//! `half` 2, and in `Communicator::from_mpi` a communicator of `mpi` 0.8. The library installs no signal handler and no
//! logger; it logs through `tracing`.

#![warn(missing_docs)]

// The command names the library as its other users do.
#[cfg(feature = "cli")]
extern crate self as goalc;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cuda")]
pub mod device;
pub mod interop;
pub mod runtime;
#[cfg(feature = "tensor")]
pub mod tensor;

#[doc(hidden)]
pub use goalc_base::files;
#[doc(inline)]
pub use goalc_base::{Error, ErrorKind, Result};
#[doc(inline)]
pub use goalc_runtime::collective;
#[doc(inline)]
pub use goalc_schedule::{check, ir as schedule, lang, model, passes, symmetry, synthesis};
#[doc(no_inline)]
pub use half::{bf16, f16};
#[doc(no_inline)]
pub use num_complex::Complex;
