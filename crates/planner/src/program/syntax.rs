//! A program's statements, as written.

use std::fmt;

use goalc_tensor::Function;

use crate::ir::graph::Literal;

pub(crate) type Span = std::ops::Range<usize>;

#[derive(Debug, Clone)]
pub(crate) struct Name {
    pub text: String,
    pub span: Span,
}

/// `input A[3, ?]`, or with values, `const w[2] = [1, 2]`.
#[derive(Debug, Clone)]
pub(crate) struct Declaration {
    pub name: Name,
    pub shape: Vec<Option<u64>>,
    pub values: Option<Literal>,
}

#[derive(Debug, Clone)]
pub(crate) struct Statement {
    pub name: Name,
    pub indices: Vec<Name>,
    pub terms: Vec<Term>,
}

/// The first factor never divides.
#[derive(Debug, Clone)]
pub(crate) struct Term {
    pub negated: bool,
    pub factors: Vec<Factor>,
}

#[derive(Debug, Clone)]
pub(crate) struct Factor {
    pub divides: bool,
    pub atom: Atom,
}

#[derive(Debug, Clone)]
pub(crate) enum Atom {
    /// A number written without a point or an exponent leaves integer tensors integer.
    Number {
        value: f64,
        integer: bool,
    },
    Tensor(Access),
    /// An expression in parentheses, or a function of one.
    Group(Option<Function>, Vec<Term>),
}

#[derive(Debug, Clone)]
pub(crate) struct Access {
    pub name: Name,
    pub subscripts: Vec<Subscript>,
}

/// `i`, `i in 2..5`, or a fixed position, which has a range of one and no index.
#[derive(Debug, Clone)]
pub(crate) struct Subscript {
    pub index: Option<String>,
    pub range: Option<Bounds>,
    pub span: Span,
}

/// A half-open range. Without an end it runs to the end of the mode.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bounds {
    pub start: u64,
    pub end: Option<u64>,
}

impl Atom {
    /// Every use of a tensor, those in parentheses too.
    pub fn accesses(&self) -> Vec<&Access> {
        match self {
            Self::Number { .. } => Vec::new(),
            Self::Tensor(access) => vec![access],
            Self::Group(_, terms) => terms.iter().flat_map(Term::accesses).collect(),
        }
    }
}

impl Term {
    pub fn accesses(&self) -> Vec<&Access> {
        self.factors.iter().flat_map(|factor| factor.atom.accesses()).collect()
    }
}

impl Statement {
    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.terms.iter().flat_map(Term::accesses)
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
