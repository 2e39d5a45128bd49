//! The labels of one open block, and the dependencies that wait for them to be defined.

use std::fmt;
use std::ops::Range;

use hashbrown::HashMap;
use smol_str::SmolStr;

use crate::ir::{Order, Origin};
use crate::lang::syntax::ast::Span;

/// A label with its indices evaluated.
#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    pub name: SmolStr,
    pub indices: Vec<i64>,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if self.indices.is_empty() { Ok(()) } else { write!(f, "{:?}", self.indices) }
    }
}

/// One side of a dependency.
pub enum Reference {
    Unresolved(Key),
    /// The operations that the label covers: several for a call, and none for an empty message.
    Operations(Range<u32>),
}

pub struct Dependency {
    pub earlier: Reference,
    pub later: Reference,
    pub order: Order,
    pub origin: Origin,
}

/// Labels are resolved when their block ends, so they may be used before they are defined.
pub struct LabelScope {
    /// Whether the block is that of a rank or a function. Indexed labels belong to the nearest such block.
    pub is_root: bool,
    /// Each label's operations, and where it was defined.
    pub defined: HashMap<Key, (Range<u32>, Span)>,
    pub dependencies: Vec<Dependency>,
}

impl LabelScope {
    pub fn new(is_root: bool) -> Self {
        Self { is_root, defined: HashMap::new(), dependencies: Vec::new() }
    }

    /// Resolves the reference if this block defines its label.
    pub fn resolve(&self, reference: &mut Reference) {
        if let Reference::Unresolved(key) = reference
            && let Some((operations, _)) = self.defined.get(key)
        {
            *reference = Reference::Operations(operations.clone());
        }
    }
}
