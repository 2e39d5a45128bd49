//! `goalc eval`

use std::path::PathBuf;

use goalc::Result;

use super::operands::Operands;
use super::output::Output;
use super::running::Running;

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
    #[arg(long = "output", value_name = "NAME[=FILE]")]
    outputs: Vec<String>,
    #[command(flatten)]
    running: Running,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let outputs = arguments
        .outputs
        .iter()
        .map(|text| text.split_once('=').map_or((&text[..], None), |(name, file)| (name, Some(file))));
    let program =
        arguments.operands.program(&arguments.program, &Vec::from_iter(outputs.clone().map(|(name, _)| name)))?;
    let written: Vec<_> = outputs.filter_map(|(name, file)| Some((name.to_owned(), PathBuf::from(file?)))).collect();
    arguments.running.run(&program, arguments.operands.files(&program)?, &written, output)
}
