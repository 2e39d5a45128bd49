//! The schedules that are built into goalc, and opening a template by the name of a file or of one of them.
//!
//! Their text is in `schedules/`. A new one needs its name in the list below.

use std::path::Path;
use std::sync::OnceLock;

use goalc_base::{Error, Result, files};

use super::syntax::read::MAX_BYTES;
use super::template::Template;

macro_rules! schedules {
    ($($folder:ident: $($name:ident)*;)*) => {
        &[$($(schedules!(concat!(stringify!($folder), "/", stringify!($name)))),*),*]
    };
    ($name:expr) => {
        ($name, include_str!(concat!("../../schedules/", $name, ".goal")))
    };
}

const SCHEDULES: &[(&str, &str)] = schedules! {
    allgather: circulant direct ring two_level;
    allgatherv: circulant direct ring;
    allreduce: circulant direct double_tree rabenseifner recursive_doubling ring swing two_level two_level_ring;
    alltoall: bruck direct pairwise;
    alltoallv: direct;
    barrier: binomial dissemination two_level;
    bcast: binomial chain circulant direct knomial two_level two_level_chain;
    exscan: chain doubling;
    gather: binomial direct;
    gatherv: binomial direct;
    neighbour: graph grid;
    reduce: binomial chain scatter_gather two_level two_level_chain;
    reduce_scatter: circulant direct ring two_level;
    reduce_scatterv: circulant direct ring;
    scan: chain doubling;
    scatter: binomial direct;
    scatterv: binomial direct;
    tensor: block_cyclic cannon halo multiply redistribute replicated sum summa transpose;
};

/// The name and text of each built-in schedule.
pub fn library() -> impl Iterator<Item = (&'static str, &'static str)> {
    SCHEDULES.iter().copied()
}

fn folder(name: &str) -> &str {
    name.split('/').next().unwrap_or(name)
}

fn has_folder_of(name: &str) -> bool {
    library().any(|(known, _)| folder(known) == folder(name))
}

impl Template {
    /// Opens a file or, if there is none, the library's schedule of that name (`allreduce/ring`).
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let path = name.as_ref();
        let name = path.to_string_lossy();
        if !path.exists() && has_folder_of(&name) {
            return Self::from_library(&name);
        }
        let template = Self::parse(&name, files::read_text_within(path, MAX_BYTES)?)?;
        Ok(Self { folder: path.parent().unwrap_or(path).to_owned(), ..template })
    }

    /// A built-in schedule. Each is parsed once in a process.
    #[doc(hidden)]
    pub fn from_library(name: &str) -> Result<Self> {
        static PARSED: [OnceLock<Result<Template>>; SCHEDULES.len()] = [const { OnceLock::new() }; SCHEDULES.len()];
        let stem = name.strip_suffix(".goal").unwrap_or(name);
        let position = library().position(|(known, _)| known == stem).ok_or_else(|| unknown(name))?;
        let (_, text) = SCHEDULES[position];
        PARSED[position].get_or_init(|| Self::parse(stem, text)).clone()
    }
}

/// Suggests the schedules of the same collective or, if there is no such collective, all.
fn unknown(name: &str) -> Error {
    let names = library().map(|(known, _)| known);
    let near: Vec<_> = names.filter(|known| !has_folder_of(name) || folder(known) == folder(name)).collect();
    Error::unreadable(format!("`{name}` is not a file or a library schedule; try {}", near.join(", ")))
}
