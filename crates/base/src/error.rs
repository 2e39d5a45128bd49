//! The library's one error type.

use std::fmt;

use crate::diagnostic::Diagnostic;

/// The result of anything in goalc that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A schedule or program is wrong, and was not run.
    Rejected,
    /// A run started and could not finish, or its result could not be written.
    Failed,
    /// The arguments make no sense.
    Usage,
    /// An input file is missing or malformed.
    Unreadable,
    /// The work does not fit in the memory limit, or in the memory that is free.
    OutOfMemory,
}

impl ErrorKind {
    /// The status with which a process ends for it.
    #[doc(hidden)]
    pub fn exit_status(self) -> u8 {
        if matches!(self, Self::Usage | Self::Unreadable) { 2 } else { 1 }
    }
}

/// An error that names its place and cause. `Display` shows source excerpts where there are any.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    diagnostic: Box<Diagnostic>,
}

impl Error {
    /// An error with a plain message.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, diagnostic: Box::new(Diagnostic::new(message)) }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause alone, without excerpts and notes.
    pub fn message(&self) -> &str {
        &self.diagnostic.message
    }

    #[doc(hidden)]
    pub fn rejected(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Rejected, message)
    }

    #[doc(hidden)]
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    #[doc(hidden)]
    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    #[doc(hidden)]
    pub fn unreadable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unreadable, message)
    }

    /// A refusal for want of memory, which smaller pieces might avoid.
    #[doc(hidden)]
    pub fn too_large(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::OutOfMemory, format!("not enough memory: {cause}"))
    }

    /// Adds labels or notes.
    #[doc(hidden)]
    pub fn with(self, add: impl FnOnce(Diagnostic) -> Diagnostic) -> Self {
        Self { kind: self.kind, diagnostic: Box::new(add(*self.diagnostic)) }
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { kind: ErrorKind::Rejected, diagnostic: Box::new(diagnostic) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnostic.fmt(f)
    }
}

// `main` and `unwrap` print with `Debug`, and the excerpt is what their reader needs.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
