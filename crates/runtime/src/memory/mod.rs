//! The memory that operations work on, and the copies and reductions on it.
//!
//! These modules hold the pointer arithmetic, so that the scheduler and the transports can be safe code.

mod arena;
mod reduce;
mod span;
mod strided;

pub use arena::Arena;
pub use reduce::{BuiltInReduction, combine};
pub use span::Span;
pub use strided::{Pattern, Strided};
