//! Where operations came from, for diagnostics.

use std::sync::Arc;

use goalc_base::diagnostic::{Diagnostic, Source};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Op, Schedule};

/// A statement, and the iteration or call that ran it. No two operations of a rank start out with the same one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// A byte of the source or, without a scope, the operation's number.
    pub offset: u32,
    pub scope: u32,
}

impl Origin {
    pub const NO_SCOPE: u32 = u32::MAX;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Frame {
    /// The source, by name, that offsets in this scope and its descendants refer to.
    File(SmolStr),
    Variable(SmolStr, i64),
    Function(SmolStr),
}

impl Frame {
    /// Says "rank 3, step = 2" and the like, given frames from the outermost in.
    pub fn describe<'a>(rank: Option<u32>, frames: impl Iterator<Item = &'a Self>) -> String {
        let frames = frames.skip(1).map(|frame| match frame {
            Self::File(name) | Self::Function(name) => format!("in {name}"),
            Self::Variable(name, value) => format!("{name} = {value}"),
        });
        let mut parts: Vec<_> = rank.map(|rank| format!("rank {rank}")).into_iter().chain(frames).collect();
        if parts.len() > 12 {
            parts.splice(6..parts.len() - 5, ["...".to_owned()]);
        }
        parts.join(", ")
    }
}

/// A tree of scopes, each with its parent.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Origins {
    #[serde(skip)]
    pub sources: Vec<Arc<Source>>,
    pub scopes: Arc<Vec<(u32, Frame)>>,
}

impl Schedule {
    /// Adds the statement behind an operation to a diagnostic, with the rank and loop values that ran it.
    #[doc(hidden)]
    pub fn blame(&self, diagnostic: Diagnostic, rank: u32, op: &Op, remark: &str) -> Diagnostic {
        let remark = if remark.is_empty() { String::new() } else { format!(" ({remark})") };
        self.point(diagnostic, Some(rank), op.origin, &format!("{}{remark}", self.show(&op.action)))
    }

    #[doc(hidden)]
    pub fn point(&self, diagnostic: Diagnostic, rank: Option<u32>, origin: Origin, text: &str) -> Diagnostic {
        let scope = |id: u32| self.origins.scopes.get(id as usize);
        let mut frames: Vec<_> = std::iter::successors(scope(origin.scope), |s| scope(s.0)).map(|s| &s.1).collect();
        let file = frames.iter().find_map(|frame| if let Frame::File(name) = frame { Some(name) } else { None });
        let source = file.and_then(|name| self.origins.sources.iter().find(|source| source.name == *name));
        frames.reverse();
        let context = Frame::describe(rank, frames.into_iter());
        let text = if context.is_empty() { text.to_owned() } else { format!("{context}: {text}") };
        let start = origin.offset as usize;
        let Some((source, rest)) = source.and_then(|source| Some((source, source.text.get(start..)?))) else {
            return diagnostic.note(text);
        };
        let line = rest.lines().next().unwrap_or("");
        let statement = line.split("//").next().unwrap_or(line).trim_end();
        diagnostic.label(source, start..start + statement.len(), text)
    }
}
