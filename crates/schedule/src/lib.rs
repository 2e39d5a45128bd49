//! The schedule compiler. It runs nothing, and builds without MPI.
//!
//! [`lang`] expands GOAL text to the dependency graphs of [`ir`]. [`check`] proves them right, [`model`] predicts their
//! time, and [`passes`] rewrites them where that prediction improves. [`synthesis`] makes schedules for a network's
//! wiring, and [`symmetry`] does the work of very many ranks on one of them.

mod blocks;
pub mod check;
pub mod ir;
pub mod lang;
pub mod loggops;
pub mod model;
pub mod passes;
pub mod symmetry;
pub mod synthesis;
#[cfg(test)]
mod testing;
