//! Reads a program, and finds the files of its inputs.

use std::path::{Path, PathBuf};

use goalc::interop::mlir;
use goalc::tensor::Program;
use goalc::{Error, ErrorKind, Result, files};

use crate::cli::args::kind::{Kind, TENSOR_ENDINGS, ends_in};
use crate::cli::args::values::binding;

#[derive(clap::Args)]
pub struct Operands {
    /// An input and its file
    #[arg(index = 2, value_name = "NAME=FILE", value_parser = operand)]
    named: Vec<(String, PathBuf)>,
    /// A folder in which to find each other input as NAME.*
    #[arg(long, value_name = "DIR")]
    inputs: Vec<PathBuf>,
    /// The function to take from an MLIR file [default: the only one with tensor arguments]
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
}

fn operand(text: &str) -> Result<(String, PathBuf), &'static str> {
    binding(text).map_err(
        |_| "after the first file come only a program's inputs, such as A=graph.mtx; what is written follows -o",
    )
}

impl Operands {
    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.inputs.is_empty() && self.function.is_none()
    }

    /// Reads a `.ein` or `.mlir` file. Without `outputs`, they are the results that no later statement uses.
    pub fn program(&self, path: &Path, outputs: &[impl AsRef<str>]) -> Result<Program> {
        let program = match ends_in(path, "mlir") {
            true => {
                mlir::import_program(&path.display().to_string(), &files::read_text(path)?, self.function.as_deref())?
            }
            false => Kind::Program.expect(path).and_then(|()| Program::read(path))?,
        };
        if outputs.is_empty() { Ok(program) } else { program.with_outputs(outputs) }
    }

    /// The file of each input that the program's outputs need. A missing one is reported at its place in the program.
    pub fn files(&self, program: &Program) -> Result<Vec<(String, PathBuf)>> {
        self.files_except(program, &|_| false)
    }

    /// The same, without the inputs that are given in another way.
    pub fn files_except(&self, program: &Program, is_given: &dyn Fn(&str) -> bool) -> Result<Vec<(String, PathBuf)>> {
        for (position, (name, _)) in self.named.iter().enumerate() {
            if self.named[..position].iter().any(|(earlier, _)| earlier == name) {
                return Err(Error::new(ErrorKind::Usage, format!("the input `{name}` is given twice")));
            }
        }
        let mut files = Vec::new();
        for name in program.inputs().into_iter().filter(|name| !is_given(name)) {
            let mut file = self.named.iter().find(|(known, _)| known == name).map(|(_, file)| file.clone());
            for folder in &self.inputs {
                file = if file.is_some() { file } else { find(folder, name)? };
            }
            files.push((name.to_owned(), file.ok_or_else(|| program.unknown_name(name))?));
        }
        for (name, _) in self.named.iter().filter(|(name, _)| !program.takes(name)) {
            tracing::warn!("the program has no input `{name}`, so its file is not read");
        }
        Ok(files)
    }
}

fn find(folder: &Path, name: &str) -> Result<Option<PathBuf>> {
    let unreadable = |cause| Error::new(ErrorKind::Unreadable, format!("cannot read {}: {cause}", folder.display()));
    let (mut known, mut others) = (Vec::new(), Vec::new());
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let file = entry.file_name().to_string_lossy().into_owned();
        if let Some(ending) = file.strip_prefix(name).and_then(|rest| rest.strip_prefix('.')).map(str::to_lowercase) {
            let is_tensor = TENSOR_ENDINGS.contains(&ending.trim_end_matches(".gz"));
            if is_tensor { known.push(entry.path()) } else { others.push(entry.path()) }
        }
    }
    let mut found = if known.is_empty() { others } else { known };
    found.sort();
    if let [first, second, ..] = &found[..] {
        let files = format!("{} and {}", first.display(), second.display());
        return Err(Error::new(ErrorKind::Usage, format!("both {files} could be `{name}`: choose with {name}=FILE")));
    }
    Ok(found.pop())
}
