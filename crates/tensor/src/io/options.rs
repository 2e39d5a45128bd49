//! What a caller can say about a tensor file that the file does not say itself. `read` acts on it.

use std::str::FromStr;

use goalc_base::{Error, Result};

use crate::DType;

/// How to read tensor files.
///
/// A text file that could be read in several ways is refused. The message names one of the command's flags, and the
/// method of the same name here has the same effect.
///
/// ```no_run
/// use goalc::tensor::{ReadAs, ReadOptions};
///
/// let tensor = ReadOptions::new().index_base(0).read("edges.tns.gz")?.assemble()?;
/// let matrix = ReadOptions::new().read_as(ReadAs::Rows).read("table.csv")?.assemble()?;
/// # Ok::<(), goalc::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    /// Empty if the base is to be detected. One base holds for all modes.
    pub(super) index_bases: Vec<u64>,
    pub(super) dtype: Option<DType>,
    pub(super) read_as: Option<ReadAs>,
}

impl ReadOptions {
    /// Detects the index base, and reads text as `f64` or `c128`, or as `i64` if `f64` would round an integer.
    pub fn new() -> Self {
        Self::default()
    }

    /// What indices count from, 0 or 1, in text files that do not say.
    pub fn index_base(self, base: impl Into<Option<u64>>) -> Self {
        self.index_bases(base.into().as_slice())
    }

    /// As [`index_base`](Self::index_base), with one base for each mode.
    pub fn index_bases(self, bases: &[u64]) -> Self {
        Self { index_bases: bases.to_vec(), ..self }
    }

    /// The type to read values as. Fractions are refused as integers, complex values as real ones, and integers that
    /// the type would round.
    pub fn dtype(self, dtype: impl Into<Option<DType>>) -> Self {
        Self { dtype: dtype.into(), ..self }
    }

    /// What the lines hold, in text files that do not say.
    pub fn read_as(self, read_as: impl Into<Option<ReadAs>>) -> Self {
        Self { read_as: read_as.into(), ..self }
    }
}

/// What the lines of a text file hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadAs {
    /// Each line has an entry's indices and then its value.
    Entries,
    /// Each line has only indices, and stands for a 1.
    Pattern,
    /// Each line has two vertices of a graph, and perhaps a weight. The result is its square adjacency matrix.
    Edges,
    /// The first line has the shape and perhaps the number of entries, and the entries follow.
    Sized,
    /// The values of a dense matrix, row by row.
    Rows,
    /// The values of a dense matrix, column by column.
    Columns,
}

impl FromStr for ReadAs {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "entries" => Ok(Self::Entries),
            "pattern" => Ok(Self::Pattern),
            "edges" => Ok(Self::Edges),
            "sized" => Ok(Self::Sized),
            "rows" => Ok(Self::Rows),
            "columns" => Ok(Self::Columns),
            _ => Err(Error::usage(format!(
                "a file is read as entries, pattern, edges, sized, rows or columns, not as `{name}`"
            ))),
        }
    }
}
