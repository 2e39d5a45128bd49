//! A parsed GOAL file. `library` opens one by name, and `expand` instantiates it.

use std::path::PathBuf;
use std::sync::Arc;

use goalc_base::diagnostic::Source;
use goalc_base::{Error, Result};

use super::syntax::ast::Statement;
use super::syntax::read;

/// A text of more bytes is parsed anew each time, because its tree would take several times its size.
const LARGEST_KEPT_TREE: usize = 4 << 20;

/// The text of a schedule, before it has a rank count and parameters.
#[derive(Debug, Clone)]
pub struct Template {
    pub(super) source: Arc<Source>,
    /// The syntax tree, unless the text is too large to keep one.
    pub(super) statements: Option<Arc<[Statement]>>,
    /// Where `call "file.goal"` looks.
    pub(super) folder: PathBuf,
}

impl Template {
    /// Parses GOAL text. Diagnostics call it `name`.
    pub fn parse(name: &str, text: impl Into<String>) -> Result<Self> {
        let source = Source::new(name, text);
        if source.text.len() > LARGEST_KEPT_TREE {
            return Ok(Self { source, statements: None, folder: PathBuf::new() });
        }
        let mut statements = Vec::new();
        read::statements(&source, |statement| {
            statements.push(statement);
            Ok(())
        })?;
        if statements.is_empty() {
            return Err(Error::rejected(format!("{name} has no statements")));
        }
        Ok(Self { source, statements: Some(statements.into()), folder: PathBuf::new() })
    }

    #[doc(hidden)]
    pub fn name(&self) -> &str {
        &self.source.name
    }

    #[doc(hidden)]
    pub fn text(&self) -> &str {
        &self.source.text
    }
}
