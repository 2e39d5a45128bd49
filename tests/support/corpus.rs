//! Finds other projects' files, for the tests that are marked as needing the corpus.

use std::path::PathBuf;

/// A folder of the corpus.
pub fn corpus(folder: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("GOALC_CORPUS").expect("GOALC_CORPUS names the corpus")).join(folder)
}
