//! The kind of a file, by its extension, so that a file given to the wrong subcommand gets a helpful message.

use std::path::Path;

use goalc::{Error, ErrorKind, Result};

/// The endings of tensor files, each of which may be followed by `.gz`.
pub const TENSOR_ENDINGS: [&str; 7] = ["tns", "mtx", "ttx", "mm", "npy", "npz", "gtn"];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Schedule,
    Program,
    Tensor,
    Mlir,
    Msccl,
}

impl Kind {
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        match name.trim_end_matches(".gz").rsplit_once('.')?.1 {
            "goal" => Some(Self::Schedule),
            "ein" => Some(Self::Program),
            "mlir" => Some(Self::Mlir),
            "xml" => Some(Self::Msccl),
            ending => TENSOR_ENDINGS.contains(&ending).then_some(Self::Tensor),
        }
    }

    /// What it is called, and the subcommands for it.
    fn description(self) -> (&'static str, &'static str) {
        match self {
            Self::Schedule => ("a GOAL schedule", "`goalc check` and `goalc run` take those"),
            Self::Program => ("a tensor program", "`goalc eval` runs those"),
            Self::Tensor => ("a tensor", "`goalc info` and `goalc contract` take those"),
            Self::Mlir => ("MLIR", "`goalc convert` reads and writes that"),
            Self::Msccl => ("an MSCCL schedule", "`goalc convert` imports those"),
        }
    }

    /// Refuses a path whose extension is that of another kind. An unknown extension is accepted.
    pub fn expect(self, path: &Path) -> Result<()> {
        Self::of(path).filter(|&kind| kind != self).map_or(Ok(()), |kind| {
            let (path, (wanted, _), (found, advice)) = (path.display(), self.description(), kind.description());
            Err(Error::new(
                ErrorKind::Usage,
                format!("{wanted} belongs here, but {path} is named like {found}: {advice}"),
            ))
        })
    }
}

pub fn ends_in(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}
