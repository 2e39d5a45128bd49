//! MLIR in and out, as text: functions on tensors, planned programs, and schedules in a `goal` dialect.
//!
//! `syntax` reads any MLIR as trees of tokens. `import` makes a program of a function, `export` writes a plan, and
//! `dialect` carries schedules both ways.

mod dialect;
#[cfg(feature = "tensor")]
mod export;
#[cfg(feature = "tensor")]
mod import;
#[cfg_attr(not(feature = "tensor"), expect(dead_code, reason = "only the tensor importer reads attributes"))]
mod syntax;

use std::fmt::Display;

use goalc_base::Result;
use goalc_base::diagnostic::Source;
#[cfg(feature = "tensor")]
use goalc_planner::{Plan, Program};
use goalc_schedule::ir::Schedule;
use goalc_schedule::lang::{Instance, Template};

use syntax::File;

/// The program of a function in linalg or StableHLO. Diagnostics call the text `name`.
///
/// Without a `function`, it is the only one that takes tensors. Inputs keep their arguments' names, and the results are
/// `result`, or `result0` and so on.
///
/// ```
/// let text = "func.func @scaled(%a: tensor<2xf64>) -> tensor<2xf64> {
///     %0 = stablehlo.multiply %a, %a : tensor<2xf64>
///     return %0 : tensor<2xf64>
/// }";
/// let program = goalc::interop::mlir::import_program("scaled.mlir", text, None)?;
/// assert_eq!(program.to_string(), "input a[2]: f64\n\nresult[i] = a[i] * a[i]\n");
/// # Ok::<(), goalc::Error>(())
/// ```
#[cfg(feature = "tensor")]
pub fn import_program(name: &str, text: &str, function: Option<&str>) -> Result<Program> {
    let source = Source::new(name, text);
    Program::from_source(Source::new(format!("{name} (as .ein)"), import::import(&File::parse(&source)?, function)?))
}

/// A plan's steps as one function of `linalg.generic` operations, whose arguments are the inputs in order of name.
///
/// `with_main` adds a `main` for MLIR's runner, which reads and writes the files named by `TENSOR0`, `TENSOR1` and so on.
#[cfg(feature = "tensor")]
pub fn export_plan(plan: &Plan, function: &str, with_main: bool) -> Result<String> {
    export::export(plan, function, with_main)
}

/// A schedule in the `goal` dialect.
pub fn export_schedule(schedule: &Schedule) -> impl Display {
    dialect::Dialect(schedule)
}

/// The inverse of [`export_schedule`], also after `mlir-opt`. The result has not been checked.
pub fn import_schedule(name: &str, text: &str) -> Result<Schedule> {
    let source = Source::new(name, text);
    Template::parse(&format!("{name} (as GOAL)"), dialect::read(&File::parse(&source)?)?)?.instantiate(&Instance::new())
}

/// The `goal` dialect in IRDL, for `mlir-opt --irdl-file` of this major version.
pub fn dialect_definition(mlir_version: u32) -> String {
    dialect::definition(mlir_version)
}
