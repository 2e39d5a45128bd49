//! `goalc eval`: runs a tensor program on files.

use std::path::PathBuf;

use goalc::Result;

use crate::cli::args::paths::{Paths, of_bindings};
use crate::cli::args::values::binding;
use crate::cli::process::output::Output;
use crate::cli::programs::operands::Operands;
use crate::cli::programs::options::RunArgs;

/// Run a tensor program
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc eval triangles.ein A=graph.mtx
  goalc eval mp2.ein --inputs water/ --output Emp2 --output Epair=pairs.npy --memory 1GiB")]
pub struct Arguments {
    /// The program (.ein or .mlir)
    program: PathBuf,
    #[command(flatten)]
    operands: Operands,
    /// A result to compute, and perhaps its file [default: those that no later statement uses]
    #[arg(short, long = "output", value_name = "NAME[=FILE]", value_parser = wanted)]
    outputs: Vec<(String, Option<PathBuf>)>,
    #[command(flatten)]
    running: RunArgs,
}

fn wanted(text: &str) -> Result<(String, Option<PathBuf>), &'static str> {
    if text.contains(['=', '.']) {
        binding(text).map(|(name, file)| (name, Some(file)))
    } else {
        Ok((text.into(), None))
    }
}

pub fn run(Arguments { program: source, operands, outputs, running }: Arguments, output: Output) -> Result<()> {
    let program = operands.program(&source, &Vec::from_iter(outputs.iter().map(|(name, _)| name)))?;
    let written: Vec<_> = outputs.into_iter().filter_map(|(name, file)| Some((name, file?))).collect();
    Paths::default().reads([&source]).writes(of_bindings(&written)).writes(&running.save_plan).ensure_separate()?;
    running.run(&|_| Ok(program.clone()), Some(&program), operands.files(&program)?, &written, output)
}
