//! The `goal` dialect: its definition, and schedules to and from it.

mod read;
mod write;

pub(super) use read::read;
pub(super) use write::Dialect;

/// The newest version of the dialect's operations and attributes. Version 2 added axes, `ensure` and floating-point
/// arguments. A schedule that has none of them is written as version 1.
const VERSION: i128 = 2;

/// From this release on, IRDL requires names on operands and results. Before, it forbids them.
const FIRST_WITH_NAMES: u32 = 20;

/// The dialect in IRDL, as this major release of MLIR reads it.
pub(super) fn definition(mlir_version: u32) -> String {
    let line = |line: &str| match line.split_once('(') {
        Some((head, list)) if mlir_version < FIRST_WITH_NAMES && head.trim_start().starts_with("irdl.") => {
            let unnamed = list.split(", ").map(|item| item.split_once(": ").map_or(item, |(_, constraint)| constraint));
            format!("{head}({}\n", Vec::from_iter(unnamed).join(", "))
        }
        _ => format!("{line}\n"),
    };
    include_str!("goal.irdl.mlir").lines().map(line).collect()
}
