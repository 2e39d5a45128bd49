//! `goalc._native`, the compiled part of the Python package. `goalc/_native.pyi` describes it, and the package's Python
//! modules make it pleasant to use.

mod dlpack;
mod einsum;
mod entries;
mod error;
mod gpu;
mod memory;
mod operators;
mod program;
mod schedule;
mod shape;
mod tensor;
mod threads;
mod warnings;
#[cfg(feature = "mpi")]
mod world;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[cfg(feature = "mpi")]
    #[pymodule_export]
    use super::world::{Loaded, Share, World};
    #[pymodule_export]
    use super::{
        dlpack::Foreign,
        einsum::Einsum,
        entries::Entries,
        gpu::{Pattern, count_gpus, release_memory, synchronize, take_peak_memory},
        memory::{Memory, OwnedArray},
        operators::{apply, map_values, operate},
        program::{Engine, Plan, Program, Record, contraction_path},
        schedule::{Schedule, library},
        shape::{Change, concatenate},
        tensor::Tensor,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const HAS_MPI: bool = cfg!(feature = "mpi");

    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| goalc::cli::run(arguments))
    }
}
