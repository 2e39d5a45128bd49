//! `goalc contract`: runs an einsum on files, as a program of one statement.

use std::path::PathBuf;

use goalc::tensor::{Einsum, Program};
use goalc::{Error, ErrorKind, Result};

use crate::cli::args::kind::Kind;
use crate::cli::process::output::Output;
use crate::cli::programs::options::RunArgs;

/// Contract any number of tensors, written as an einsum
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc contract 'ijk,kl->ijl' A.tns B.mtx -o C.tns
  goalc contract 'ij,jk,ki->' A.mtx A.mtx A.mtx")]
pub struct Arguments {
    /// One letter for each index, such as 'ij,jk->ik'; `...` stands for any other modes
    subscripts: String,
    /// A file for each operand
    #[arg(required = true, value_name = "TENSOR")]
    operands: Vec<PathBuf>,
    /// Write the result to this file
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    result: Option<PathBuf>,
    #[command(flatten)]
    running: RunArgs,
}

pub fn run(Arguments { subscripts, operands, result, running }: Arguments, output: Output) -> Result<()> {
    if Kind::of(subscripts.as_ref()).is_some() {
        let advice =
            "give them first, as in `goalc contract 'ij,jk->ik' A.mtx B.mtx`, or run a program with `goalc eval`";
        return Err(Error::new(ErrorKind::Usage, format!("{subscripts} stands where the subscripts belong: {advice}")));
    }
    let einsum = Einsum::parse(&subscripts)?;
    einsum.ensure_operands(operands.len())?;
    let files = operands.into_iter().enumerate().map(|(number, path)| (format!("operand{number}"), path)).collect();
    let written = Vec::from_iter(result.map(|path| ("result".to_owned(), path)));
    running.run(&|orders| Program::from_subscripts(&einsum.for_orders(orders)?), None, files, &written, output)
}
