//! Turns goalc's errors into Python's exceptions, by their kind.

use goalc::ErrorKind;
use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};

pub fn exception(error: goalc::Error) -> PyErr {
    let message = error.to_string().trim_end().to_owned();
    match error.kind() {
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        ErrorKind::Rejected | ErrorKind::Usage => PyValueError::new_err(message),
        ErrorKind::Unreadable => PyOSError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

pub fn usage(message: impl Into<String>) -> goalc::Error {
    goalc::Error::new(ErrorKind::Usage, message)
}
