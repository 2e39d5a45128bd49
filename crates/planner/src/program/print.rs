//! Expressions back to text that parses to the same. Gradients and the advice in errors are written with it.

use std::fmt;

use super::syntax::{Access, Atom, Bounds, Subscript, Term};

/// Terms with their signs.
pub(super) struct Terms<'a>(pub &'a [Term]);

impl fmt::Display for Terms<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, term) in self.0.iter().enumerate() {
            let sign = match (position, term.negated) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            };
            f.write_str(sign)?;
            for (position, factor) in term.factors.iter().enumerate() {
                if position > 0 {
                    f.write_str(if factor.divides { " / " } else { " * " })?;
                }
                factor.atom.fmt(f)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number { value, integer: true } => value.fmt(f),
            Self::Number { value, integer: false } => write!(f, "{:?}", value.to_f64()),
            Self::Tensor(access) => access.fmt(f),
            Self::Position(index) => f.write_str(index),
            Self::Bracket(terms) => write!(f, "({})", Terms(terms)),
            Self::Call(function, terms) => write!(f, "{}({})", function.name(), Terms(terms)),
            Self::Convert(dtype, terms) => write!(f, "{dtype}({})", Terms(terms)),
            Self::Sum(bound, terms) => {
                let indices = Vec::from_iter(bound.iter().map(|index| index.text.as_str()));
                f.write_str(&summed_over(&indices, &Terms(terms).to_string()))
            }
            Self::Compare(left, comparison, right) => {
                f.write_str(&comparison.text(&Terms(left).to_string(), &Terms(right).to_string()))
            }
        }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subscripts = Vec::from_iter(self.subscripts.iter().map(Subscript::to_string));
        write!(f, "{}[{}]", self.name.text, subscripts.join(","))
    }
}

impl fmt::Display for Subscript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.index, self.range) {
            (Some(index), Some(Bounds { start, end: Some(end) })) => write!(f, "{index} in {start}..{end}"),
            (Some(index), Some(Bounds { start, end: None })) => write!(f, "{index} in {start}.."),
            (Some(index), None) => f.write_str(index),
            (None, range) => write!(f, "{}", range.map_or(0, |range| range.start)),
        }
    }
}

/// An expression under `sum`, unless there is nothing to sum over.
pub(super) fn summed_over(indices: &[&str], expression: &str) -> String {
    if indices.is_empty() { expression.to_owned() } else { format!("sum({}: {expression})", indices.join(",")) }
}
