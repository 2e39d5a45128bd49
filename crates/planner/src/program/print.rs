//! Expressions back to text that parses to the same. Gradients and the advice in errors are written with it.

use std::fmt;

use super::syntax::{Access, Atom, Bounds, Name, Reduce, Subscript, Term};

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
            Self::Imaginary(value) => write!(f, "{value}j"),
            Self::Tensor(access) => access.fmt(f),
            Self::Position(index) => f.write_str(index),
            Self::Bracket(terms) => write!(f, "({})", Terms(terms)),
            Self::Call(function, terms) => write!(f, "{}({})", function.name(), Terms(terms)),
            Self::Convert(dtype, terms) => write!(f, "{dtype}({})", Terms(terms)),
            Self::Sum(bound, terms) => write!(f, "sum({}: {})", listed(bound), Terms(terms)),
            Self::Reduce(reduce) => {
                let Reduce { reduction, bound, body, otherwise, .. } = &**reduce;
                write!(f, "{}({}: {}{}", reduction.name(), listed(bound), Terms(body), reduce.condition())?;
                if otherwise.is_empty() { f.write_str(")") } else { write!(f, " else {})", Terms(otherwise)) }
            }
            Self::Binary(binary, left, right) => match binary.name() {
                Some(name) => write!(f, "{name}({}, {})", Terms(left), Terms(right)),
                None => write!(f, "({}) ** ({})", Terms(left), Terms(right)),
            },
            Self::Compare(left, comparison, right) => {
                f.write_str(&comparison.text(&Terms(left).to_string(), &Terms(right).to_string()))
            }
        }
    }
}

impl Reduce {
    /// The factors of its condition.
    pub(super) fn factors(&self) -> Vec<String> {
        self.conditions.chunks(1).map(|condition| Terms(condition).to_string()).collect()
    }

    /// Its `where`, after a space, if it has one.
    pub(super) fn condition(&self) -> String {
        if self.conditions.is_empty() { String::new() } else { format!(" where {}", self.factors().join(" * ")) }
    }
}

/// The indices of a reduction, as it lists them.
pub(super) fn listed(bound: &[Name]) -> String {
    Vec::from_iter(bound.iter().map(|index| index.text.as_str())).join(",")
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subscripts = Vec::from_iter(self.subscripts.iter().map(Subscript::to_string));
        write!(f, "{}[{}]", self.name.text, subscripts.join(","))
    }
}

impl fmt::Display for Subscript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(positions) = &self.gather {
            return positions.fmt(f);
        }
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
