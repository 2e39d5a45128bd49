//! The options that apply wherever a tensor is read.

use std::path::{Path, PathBuf};

use goalc::tensor::{DType, Entries, ReadAs, ReadOptions};
use goalc::{Error, ErrorKind, Result, files};

use super::kind::Kind;

#[derive(clap::Args)]
#[command(next_help_heading = "Reading tensors")]
pub struct Reading {
    /// What indices count from in text files that do not say: 0, 1, or one base for each mode, such as 1,1,0
    /// [default: 0 if the file has an index 0, and otherwise 1]
    #[arg(long, value_name = "[FILE=]BASE", value_parser = |text: &str| Setting::parse(text, index_bases))]
    index_base: Vec<Setting<Vec<u64>>>,
    /// What the lines hold in text files that do not say: entries (indices and a value), pattern (indices alone), edges
    /// (of a graph), sized (entries under a line with the size), or the rows or columns of a dense matrix
    #[arg(long, value_name = "[FILE=]KIND", value_parser = |text: &str| Setting::parse(text, read_as))]
    read_as: Vec<Setting<ReadAs>>,
    /// Read values as i64, f32, f64, c64 or c128 [default: a binary file's own type; f64 or c128 for text]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<DType>,
}

/// An option's value for one file, or for all that have none of their own.
#[derive(Clone)]
struct Setting<T> {
    file: Option<PathBuf>,
    value: T,
}

impl<T> Setting<T> {
    fn parse(text: &str, value: fn(&str) -> Result<T, String>) -> Result<Self, String> {
        match text.rsplit_once('=') {
            None => Ok(Self { file: None, value: value(text)? }),
            Some((file, text)) => Ok(Self { file: Some(file.into()), value: value(text)? }),
        }
    }

    /// The last value that is given for a file, or else for all.
    fn find<'a>(settings: &'a [Self], path: &Path) -> Option<&'a T> {
        let is_for_path = |file: &PathBuf| file == path || files::is_same_file(file, path);
        let own = settings.iter().rfind(|setting| setting.file.as_ref().is_some_and(is_for_path));
        own.or_else(|| settings.iter().rfind(|setting| setting.file.is_none())).map(|setting| &setting.value)
    }
}

fn index_bases(text: &str) -> Result<Vec<u64>, String> {
    let bases = text.split(',').map(|base| base.trim().parse().ok().filter(|&base| base <= 1));
    bases.collect::<Option<_>>().ok_or_else(|| "expected 0 or 1, or one of them for each mode, such as 1,1,0".into())
}

fn read_as(text: &str) -> Result<ReadAs, String> {
    text.parse().map_err(|error: goalc::Error| error.message().to_owned())
}

impl Reading {
    pub fn read(&self, path: &Path) -> Result<Entries> {
        Kind::Tensor.expect(path)?;
        self.options(path)?.read(path)
    }

    pub fn options(&self, path: &Path) -> Result<ReadOptions> {
        let with_base = self.index_base.iter().flat_map(|setting| &setting.file);
        let with_kind = self.read_as.iter().flat_map(|setting| &setting.file);
        if let Some(file) = with_base.chain(with_kind).find(|file| !file.exists()) {
            let cause = format!("there is no file {}, which an option for reading names", file.display());
            return Err(Error::new(ErrorKind::Usage, cause));
        }
        Ok(ReadOptions::new()
            .index_bases(Setting::find(&self.index_base, path).map_or(&[], Vec::as_slice))
            .read_as(Setting::find(&self.read_as, path).copied())
            .dtype(self.dtype))
    }
}
