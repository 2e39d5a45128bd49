//! GOAL as text: the grammar, the syntax tree, and the formatter. Nothing here evaluates anything.
//!
//! `read` cuts a source into pieces. `parse`, or for plain generated files `classic_lines`, turns each piece into flat
//! clauses, and `read` nests those into the statements of `ast`.

pub mod ast;
mod classic_lines;
pub mod format;
mod grammar;
mod parse;
pub mod read;
