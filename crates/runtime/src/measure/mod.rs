//! Measures with real runs: the time and the results of a plan, and the costs of the machine.

mod calibrate;
pub mod harness;
