//! Turns panics into errors, so that none unwinds past messages that are still in flight.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use goalc_base::{Error, Result};

/// Runs code that is, or may call, the host's: a kernel, a reduction or a log subscriber. This never unwinds.
///
/// The caller must end the job on an error, so that nothing sees the state which a panic has left.
#[inline]
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(describe(payload)))
}

#[cold]
fn describe(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    let error = Error::failed(format!("the host's code panicked: {}", text.unwrap_or("with no message")));
    if text.is_none() {
        // The destructor of any other payload is the host's code too, and could panic in turn.
        std::mem::forget(payload);
    }
    error
}
