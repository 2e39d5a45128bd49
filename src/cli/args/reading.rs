//! The options that apply wherever a tensor is read.

use std::path::Path;

use goalc::Result;
use goalc::tensor::{DType, Entries, ReadOptions};

use super::kind::Kind;

#[derive(clap::Args)]
#[command(next_help_heading = "Reading tensors")]
pub struct Reading {
    /// What indices count from, in text files that do not say [default: 0 if the file has an index 0, and otherwise 1]
    #[arg(long, value_name = "0|1", value_parser = clap::value_parser!(u64).range(0..=1))]
    index_base: Option<u64>,
    /// Read values as i64, f32, f64, c64 or c128 [default: a binary file's own type; f64 or c128 for text]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<DType>,
}

impl Reading {
    pub fn read(&self, path: &Path) -> Result<Entries> {
        Kind::Tensor.expect(path)?;
        self.options().read(path)
    }

    pub fn options(&self) -> ReadOptions {
        ReadOptions::new().index_base(self.index_base).dtype(self.dtype)
    }
}
