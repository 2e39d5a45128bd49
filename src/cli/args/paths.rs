//! The files that a subcommand reads and writes. Each lists them before it starts, so that no output overwrites an input
//! or another output. Only `fmt` and `tune` rewrite a file that they read, which is what they are for.

use std::path::{Path, PathBuf};

use goalc::{Result, files};

#[derive(Default)]
pub struct Paths<'a> {
    inputs: Vec<&'a Path>,
    outputs: Vec<&'a Path>,
}

impl<'a> Paths<'a> {
    pub fn reads(mut self, paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        self.inputs.extend(paths.into_iter().map(PathBuf::as_path));
        self
    }

    pub fn writes(mut self, paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        self.outputs.extend(paths.into_iter().map(PathBuf::as_path));
        self
    }

    pub fn ensure_separate(self) -> Result<()> {
        files::ensure_separate(&self.inputs, &self.outputs)
    }
}

/// The files of pairs such as `A=graph.mtx`.
pub fn of_bindings(bindings: &[(String, PathBuf)]) -> impl Iterator<Item = &PathBuf> {
    bindings.iter().map(|(_, path)| path)
}
