//! GOAL text to schedules and back.
//!
//! Text is parsed to a [`Template`], which has no rank count yet. Instantiating it for an [`Instance`] runs its loops,
//! conditions and calls, and gives a [`Schedule`](crate::ir::Schedule), which prints as GOAL again.

mod expand;
mod instance;
mod library;
mod print;
mod syntax;
mod template;

#[doc(hidden)]
pub use expand::Argument;
pub use instance::{Instance, Parameter};
pub use library::library;
pub use syntax::format::format;
pub use syntax::read::MAX_BYTES;
pub use template::Template;
