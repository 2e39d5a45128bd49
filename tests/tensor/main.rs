//! Tensors: storage, kernels and files, on one rank and on several.

#![cfg(feature = "tensor")]

mod accuracy;
mod assembly;
#[cfg(feature = "cli")]
mod command;
mod contraction;
mod corpus;
#[path = "../support/corpus.rs"]
mod corpus_folder;
mod distributed;
mod elementwise;
mod files;
#[cfg(feature = "cuda")]
mod gpu;
mod hard_cases;
#[cfg(feature = "cli")]
mod launched;
mod lists;
mod nonfinite;
#[cfg(feature = "cuda")]
mod nvrtc;
mod oracle;
#[cfg(feature = "cli")]
mod outputs;
mod scaling;
mod shape;
#[path = "../support/structured.rs"]
mod structured;
mod tiles;
