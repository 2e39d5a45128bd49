//! Measures with real runs: the time and the results of a plan, and the costs of the machine.

mod barrier;
mod calibrate;
pub mod harness;
mod test_data;
