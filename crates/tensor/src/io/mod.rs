//! Tensor files. A file's format is told from its contents when it is read, and from its name when it is written.
//!
//! `read` and `write` are the entry points, and `binary`, `npy` and `npz` are the binary formats. A text file passes from
//! `source` (bytes) through `lines` and `dialect` (its header) to `body` (its entries, in parallel), all led by `text`.
//! `large` takes an array that need not fit in memory in slabs, from which `symmetric` makes tiles.

mod ambiguity;
mod binary;
mod body;
mod dialect;
mod fields;
pub mod fingerprint;
mod header;
mod headerless;
mod large;
mod lines;
mod npy;
mod npz;
mod options;
mod pieces;
pub mod read;
mod slab;
mod source;
mod spy;
pub(crate) mod symmetric;
mod tally;
mod text;
mod tile_map;
mod titles;
mod unsupported;
pub(crate) mod write;

pub use options::{ReadAs, ReadOptions};
pub use write::FileFormat;

use std::fmt::Display;
use std::path::Path;

use goalc_base::Error;

use crate::DType;

/// Which of some equal parts of a file to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    pub index: usize,
    pub count: usize,
}

impl Share {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// This share of `0..total`.
    pub fn of(self, total: u64) -> std::ops::Range<u64> {
        let edge = |index: usize| (u128::from(total) * index as u128 / self.count as u128) as u64;
        edge(self.index)..edge(self.index + 1)
    }
}

/// What is wrong with a file, and where.
#[derive(Debug)]
enum Fault {
    /// At the line of this number, counted from 1.
    At(u64, String),
    /// In the file as a whole.
    Whole(String),
    /// Not the file's fault.
    Other(Error),
}

type Reading<T> = std::result::Result<T, Fault>;

impl Fault {
    fn whole(cause: impl Display) -> Self {
        Self::Whole(cause.to_string())
    }

    fn in_file(self, path: &Path) -> Error {
        match self {
            Self::At(line, cause) => Error::unreadable(format!("{}: line {line}: {cause}", path.display())),
            Self::Whole(cause) => Error::unreadable(format!("cannot read {}: {cause}", path.display())),
            Self::Other(error) => Error::new(error.kind(), format!("{}, reading {}", error.message(), path.display())),
        }
    }
}

impl From<std::io::Error> for Fault {
    fn from(cause: std::io::Error) -> Self {
        match cause.kind() {
            std::io::ErrorKind::UnexpectedEof => Self::whole("the file is truncated"),
            _ => Self::whole(cause),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// Whether a floating-point type cannot hold an integer exactly.
fn rounds(dtype: DType, integer: i128) -> bool {
    match dtype {
        DType::F32 | DType::C64 => integer as f32 as i128 != integer,
        _ => integer as f64 as i128 != integer,
    }
}

/// The extension that names a format, in lower case, and whether `.gz` follows it.
fn extension(path: &Path) -> (String, bool) {
    let of = |path: &Path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match of(path) {
        last if last == "gz" => (of(&path.with_extension("")), true),
        last => (last, false),
    }
}
