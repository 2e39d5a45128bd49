//! `goalc info`: reads a tensor file, and prints its summary.

use std::io::Write;
use std::path::PathBuf;

use goalc::tensor::show_progress;
use goalc::{Result, files};
use serde_json::json;

use crate::cli::args::paths::Paths;
use crate::cli::args::reading::Reading;
use crate::cli::process::output::Output;

/// Show a tensor's shape, type, nonzeros, sum and norm
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc info graph.mtx.gz
  goalc info edges.tns --index-base 0 --spy edges.svg")]
pub struct Arguments {
    /// A tensor file: .mtx, .ttx, .tns, .npy, .npz or .gtn, perhaps compressed by gzip
    tensor: PathBuf,
    /// Draw where the nonzeros lie
    #[arg(long, value_name = "F.svg")]
    spy: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    Paths::default().reads([&arguments.tensor]).writes(&arguments.spy).ensure_separate()?;
    show_progress(true);
    let tensor = arguments.reading.read(&arguments.tensor)?.assemble()?;
    if let Some(path) = &arguments.spy {
        let picture = tensor.spy()?;
        files::write_atomically(path, |out| out.write_all(picture.as_bytes()))?;
    }
    let summary = tensor.summary();
    let mut fields = json!(summary);
    fields["stored"] = tensor.stored().into();
    output.result(&fields, summary)
}
