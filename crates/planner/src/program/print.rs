//! Expressions back to text that parses to the same.

use std::fmt;

use super::syntax::{Access, Atom, Subscript, Term};

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.name.text, Vec::from_iter(self.subscripts.iter().map(Subscript::to_string)).join(","))
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number { value, integer: true } => write!(f, "{value}"),
            Self::Number { value, integer: false } => write!(f, "{value:?}"),
            Self::Tensor(access) => access.fmt(f),
            Self::Group(function, terms) => write!(f, "{}({})", function.map_or("", |known| known.name()), Sum(terms)),
        }
    }
}

/// Terms with their signs.
pub(super) struct Sum<'a>(pub &'a [Term]);

impl fmt::Display for Sum<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, term) in self.0.iter().enumerate() {
            f.write_str([["", "-"], [" + ", " - "]][position.min(1)][usize::from(term.negated)])?;
            for (position, factor) in term.factors.iter().enumerate() {
                let operator = if factor.divides { " / " } else { " * " };
                write!(f, "{}{}", if position == 0 { "" } else { operator }, factor.atom)?;
            }
        }
        Ok(())
    }
}
