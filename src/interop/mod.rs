//! Import from and export to other tools: classic GOAL for LogGOPSim, MSCCL's XML, and MLIR.

mod classic;
pub mod mlir;
mod msccl;

pub use classic::to_classic;
pub use msccl::import_msccl;
