//! GOAL text to schedules and back.

mod ast;
mod budget;
mod call;
mod declare;
mod eval;
mod expand;
mod format;
mod generated;
mod grammar;
mod instance;
mod labels;
mod library;
mod operate;
mod parse;
mod print;
mod read;
mod value;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use format::format;
pub use instance::{Instance, Parameter};
pub use library::library;
pub use read::MAX_BYTES;

use crate::ir::Schedule;
use ast::Statement;
use expand::Expander;
use goalc_base::diagnostic::Source;
use goalc_base::{Error, Result, files};
use instance::Held;

/// A larger text is parsed anew each time, because its tree would take several times its size.
const LARGEST_KEPT_TREE: usize = 4 << 20;

/// The text of a schedule, before it has a rank count and parameters.
#[derive(Debug, Clone)]
pub struct Template {
    source: Arc<Source>,
    statements: Option<Arc<[Statement]>>,
    /// Where `call "file.goal"` looks.
    folder: PathBuf,
}

impl Template {
    /// Parses GOAL text. Diagnostics call it `name`.
    pub fn parse(name: &str, text: impl Into<String>) -> Result<Self> {
        let source = Source::new(name, text);
        let mut statements = Vec::new();
        let is_kept = source.text.len() <= LARGEST_KEPT_TREE;
        if is_kept {
            read::statements(&source, |statement| {
                statements.push(statement);
                Ok(())
            })?;
            if statements.is_empty() {
                return Err(Error::rejected(format!("{name} has no statements")));
            }
        }
        Ok(Self { source, statements: is_kept.then(|| statements.into()), folder: PathBuf::new() })
    }

    /// Opens a file or, if there is none, the library's schedule of that name (`allreduce/ring`).
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let path = name.as_ref();
        let name = path.to_string_lossy();
        if !path.exists() && library::has_folder_of(&name) {
            return Self::from_library(&name);
        }
        let template = Self::parse(&name, files::read_text_within(path, MAX_BYTES)?)?;
        Ok(Self { folder: path.parent().unwrap_or(path).to_owned(), ..template })
    }

    #[doc(hidden)]
    pub fn name(&self) -> &str {
        &self.source.name
    }

    #[doc(hidden)]
    pub fn text(&self) -> &str {
        &self.source.text
    }

    #[doc(hidden)]
    pub fn from_library(name: &str) -> Result<Self> {
        library::template(name).map_err(Error::unreadable)?
    }

    /// Expands the text for a rank count and parameters. The result has not been checked.
    pub fn instantiate(&self, instance: &Instance) -> Result<Schedule> {
        let mut schedule = Expander::expand(self, instance, instance.held)?.finish()?;
        schedule.link()?;
        Ok(schedule)
    }

    /// The rank count that the instance gives or the text fixes.
    pub fn num_ranks(&self, instance: &Instance) -> Result<usize> {
        Ok(Expander::expand(self, instance, Held::None)?.finish()?.num_ranks())
    }

    /// The values of some top-level integers, without expanding any rank.
    #[doc(hidden)]
    pub fn constants<const N: usize>(&self, instance: &Instance, names: [&str; N]) -> Result<[Option<i64>; N]> {
        let expander = Expander::expand(self, instance, Held::None)?;
        Ok(names.map(|name| expander.constant(name)))
    }
}
