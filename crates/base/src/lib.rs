//! What every other crate of goalc needs: the error type, diagnostics with source excerpts, element types and files.

pub mod costs;
pub mod diagnostic;
pub mod element;
pub mod error;
pub mod files;
#[cfg(feature = "npy")]
pub mod npy;
pub mod settings;

pub use error::{Error, ErrorKind, Result};

/// A digest that is the same in every process of one build.
pub fn digest(value: &impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
