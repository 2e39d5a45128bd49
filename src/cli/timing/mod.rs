//! Timing collectives, for `bench` and `tune`: the measurement, MPI's own calls to compare with, and the results.

pub mod measure;
pub mod native;
pub mod timings;
