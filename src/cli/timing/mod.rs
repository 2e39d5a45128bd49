//! Timing collectives, for `bench` and `tune`.

pub mod measure;
pub mod native;
pub mod timings;
