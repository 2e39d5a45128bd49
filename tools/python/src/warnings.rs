//! Passes the warnings that the library logs on to Python's `warnings`.
//!
//! Each is passed on at once, by the thread that logs it, because one of them says that a call is waiting for other ranks.

use std::io::{self, Write};
use std::sync::Once;

use pyo3::prelude::*;

/// The logger writes each message to one of these, in one piece.
struct Forwarder;

impl Write for Forwarder {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(message);
        Python::try_attach(|py| {
            let warned = py.import("goalc._warnings").and_then(|module| module.call_method1("warn", (text.trim(),)));
            // A filter may make the warning an exception, which cannot be raised from within the library.
            if let Err(error) = warned {
                error.write_unraisable(py, None);
            }
        });
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Installs the logger. Importing the module does not, because the command has a logger of its own.
pub fn forward() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(|| Forwarder);
        // It fails only if the command has run in this process, whose logger then prints the warnings.
        let _ = logger.without_time().with_level(false).with_target(false).try_init();
    });
}
