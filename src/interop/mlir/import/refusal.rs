//! Why an operation cannot be imported. The importer adds the operation's name and line.

use goalc_base::Error;
use goalc_tensor::storage::tensor::MOST_MODES;

/// The cause, as a clause such as "it has a stride".
pub(super) type Refusal = String;

/// What goes wrong in an operation that holds or calls others.
pub(super) enum Failure {
    /// The operation itself is refused.
    Refused(Refusal),
    /// An operation further in is refused, and the error points there already.
    Inner(Error),
}

impl<T: Into<Refusal>> From<T> for Failure {
    fn from(cause: T) -> Self {
        Self::Refused(cause.into())
    }
}

pub(super) fn too_many_modes() -> Refusal {
    format!("a tensor has at most {MOST_MODES} dimensions")
}
