//! Running a tensor program, for `eval` and `contract`.

pub mod evaluate;
mod forecast;
pub mod operands;
pub mod options;
pub mod ranks;
pub mod report;
