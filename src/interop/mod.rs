//! Import from and export to other tools: classic GOAL for LogGOPSim, MSCCL's XML, MLIR, and recordings of
//! MPI programs.

mod classic;
pub mod mlir;
mod msccl;
#[doc(hidden)]
pub mod recording;

pub use classic::to_classic;
pub use msccl::import_msccl;
pub use recording::Recording;
