//! Where operations came from, for diagnostics.

use std::sync::Arc;

use goalc_base::diagnostic::Source;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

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

/// The tree of the files, loop iterations and function calls that produced a schedule's operations.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Origins {
    #[serde(skip)]
    pub sources: Vec<Arc<Source>>,
    /// Each scope's parent, which comes before it, and its frame.
    pub scopes: Arc<Vec<(u32, Frame)>>,
}

impl Origins {
    /// The number and frame of `scope` and of those around it, innermost first.
    pub fn enclosing(&self, mut scope: u32) -> impl Iterator<Item = (u32, &Frame)> {
        std::iter::from_fn(move || {
            let (parent, frame) = self.scopes.get(scope as usize)?;
            Some((std::mem::replace(&mut scope, *parent), frame))
        })
    }
}
