//! The syntax tree of a program. `parse` builds it, `indices` resolves its names, and `print` turns it back into text.
//!
//! An expression is a list of terms, a term is a list of factors, and a factor is an atom that multiplies or divides.

use goalc_tensor::kernel::Comparison;
use goalc_tensor::kernel::sweep::{Binary, Reduction};
use goalc_tensor::symmetry::Phase;
use goalc_tensor::{DType, Function};
use hashbrown::HashSet;

use crate::ir::graph::Literal;
use crate::ir::number::Number;

/// A range of bytes in the program's text.
pub(crate) type Span = std::ops::Range<usize>;

#[derive(Debug, Clone)]
pub(crate) struct Name {
    pub text: String,
    pub span: Span,
}

/// `input A[3, ?]: f32`, or with values, `const w[2] = [1, 2]`.
#[derive(Debug, Clone)]
pub(crate) struct Declaration {
    pub name: Name,
    pub shape: Vec<Option<u64>>,
    /// The type to which an input is converted.
    pub dtype: Option<DType>,
    pub values: Option<Literal>,
}

/// `symmetry T[i,j] = -T[j,i]`.
#[derive(Debug, Clone)]
pub(crate) struct SymmetryDeclaration {
    pub first: Side,
    pub images: Vec<Side>,
    pub span: Span,
}

/// One side of a symmetry, such as `-conj(T[j,i])`.
#[derive(Debug, Clone)]
pub(crate) struct Side {
    pub name: Name,
    pub indices: Vec<String>,
    pub phase: Phase,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub(crate) struct Statement {
    pub name: Name,
    pub indices: Vec<Name>,
    pub terms: Vec<Term>,
    /// Entries of a smaller magnitude are discarded.
    pub threshold: Option<Number>,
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
    pub span: Span,
}

#[derive(Debug, Clone)]
pub(crate) enum Atom {
    /// A number written without a point or an exponent is an `integer`, and leaves integer tensors integer.
    Number {
        value: Number,
        integer: bool,
    },
    /// `2j`.
    Imaginary(Number),
    Tensor(Access),
    /// An index in a comparison, where it stands for its position.
    Position(String),
    /// An expression in parentheses.
    Bracket(Vec<Term>),
    Call(Function, Vec<Term>),
    /// `f32(x)` and its like.
    Convert(DType, Vec<Term>),
    /// `sum(m, n: ...)`. Once resolved, its indices have names that nothing else in the statement has.
    Sum(Vec<Name>, Vec<Term>),
    /// Any other reduction, and a sum that has a condition.
    Reduce(Box<Reduce>),
    /// A power, or a function of two arguments.
    Binary(Binary, Vec<Term>, Vec<Term>),
    /// A comparison is the only factor of the only term of its expression.
    Compare(Vec<Term>, Comparison, Vec<Term>),
}

/// `max(j: body where condition else otherwise)`. The parts that are left out have no terms.
#[derive(Debug, Clone)]
pub(crate) struct Reduce {
    pub reduction: Reduction,
    /// As those of [`Atom::Sum`]. They do not reach into `otherwise`.
    pub bound: Vec<Name>,
    pub body: Vec<Term>,
    /// The factors of the condition, each as a term of its own. A point takes part where none is zero.
    pub conditions: Vec<Term>,
    pub otherwise: Vec<Term>,
}

#[derive(Debug, Clone)]
pub(crate) struct Access {
    pub name: Name,
    pub subscripts: Vec<Subscript>,
    /// Whether it was written without square brackets. It may then turn out to be an index, or `inf`.
    pub is_bare: bool,
}

/// `i`, `i in 2..5`, a fixed position, which has a range of one and no index, or `src[e]`, which has neither.
#[derive(Debug, Clone)]
pub(crate) struct Subscript {
    pub index: Option<String>,
    pub range: Option<Bounds>,
    /// The integer tensor that gives the positions of a gather.
    pub gather: Option<Access>,
    pub span: Span,
}

/// A half-open range. Without an end it runs to the end of the mode.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bounds {
    pub start: u64,
    pub end: Option<u64>,
}

impl Access {
    /// Its indices, and those of the tensors by which it gathers.
    pub fn indices(&self) -> impl Iterator<Item = &str> {
        self.with_nested().into_iter().flat_map(|access| &access.subscripts).filter_map(|at| at.index.as_deref())
    }

    /// This access, and those in its subscripts.
    pub fn with_nested(&self) -> Vec<&Self> {
        let nested = self.subscripts.iter().flat_map(|at| &at.gather).flat_map(Self::with_nested);
        [self].into_iter().chain(nested).collect()
    }
}

impl Atom {
    /// The terms directly inside it.
    pub fn inner_terms(&self) -> impl Iterator<Item = &Term> {
        let parts: [&[Term]; 3] = match self {
            Self::Number { .. } | Self::Imaginary(_) | Self::Tensor(_) | Self::Position(_) => [&[]; 3],
            Self::Bracket(terms) | Self::Call(_, terms) | Self::Convert(_, terms) | Self::Sum(_, terms) => {
                [terms, &[], &[]]
            }
            Self::Compare(left, _, right) | Self::Binary(_, left, right) => [left, right, &[]],
            Self::Reduce(reduce) => [&reduce.body, &reduce.conditions, &reduce.otherwise],
        };
        parts.into_iter().flatten()
    }

    /// The indices that it binds, and the name of the reduction that does so.
    pub fn bound(&self) -> Option<(&'static str, &[Name])> {
        match self {
            Self::Sum(bound, _) => Some((Reduction::Sum.name(), bound)),
            Self::Reduce(reduce) => Some((reduce.reduction.name(), &reduce.bound)),
            _ => None,
        }
    }

    /// Calls `visit` on this atom and on every one inside it, from left to right.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.inner_terms().flat_map(Term::atoms).for_each(|inner| inner.walk(visit));
    }

    /// Every use of a tensor, those in parentheses too.
    pub fn accesses(&self) -> Vec<&Access> {
        let mut accesses = Vec::new();
        self.walk(&mut |atom| {
            if let Self::Tensor(access) = atom {
                accesses.extend(access.with_nested());
            }
        });
        accesses
    }

    /// Every use of an index that no reduction inside this atom binds, with repeats.
    pub fn index_uses(&self) -> Vec<&str> {
        let is_free = |index: &&str| self.bound().is_none_or(|(_, bound)| bound.iter().all(|own| own.text != *index));
        match self {
            Self::Tensor(access) => access.indices().collect(),
            Self::Position(index) => vec![index],
            Self::Reduce(reduce) => {
                let inside = reduce.body.iter().chain(&reduce.conditions).flat_map(Term::index_uses);
                inside.filter(is_free).chain(reduce.otherwise.iter().flat_map(Term::index_uses)).collect()
            }
            _ => self.inner_terms().flat_map(Term::index_uses).filter(is_free).collect(),
        }
    }
}

/// The value of an expression that is only an integer without a sign.
pub(crate) fn natural_number(terms: &[Term]) -> Option<i64> {
    let [Term { negated: false, factors }] = terms else { return None };
    match &factors[..] {
        [Factor { atom: Atom::Number { value, integer: true }, .. }] => value.as_integer(),
        [Factor { atom: Atom::Bracket(inner), .. }] => natural_number(inner),
        _ => None,
    }
}

impl Term {
    /// The term that is this atom and nothing else.
    pub fn of(atom: Atom, span: Span) -> Self {
        Self { negated: false, factors: vec![Factor { divides: false, atom, span }] }
    }

    pub fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.factors.iter().map(|factor| &factor.atom)
    }

    pub fn accesses(&self) -> Vec<&Access> {
        self.atoms().flat_map(Atom::accesses).collect()
    }

    /// As [`Atom::index_uses`].
    pub fn index_uses(&self) -> Vec<&str> {
        self.atoms().flat_map(Atom::index_uses).collect()
    }
}

impl Statement {
    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.terms.iter().flat_map(Term::accesses)
    }

    /// The indices of the result.
    pub fn left_indices(&self) -> impl Iterator<Item = &str> {
        self.indices.iter().map(|index| index.text.as_str())
    }
}

/// Each index once, in order of first use.
pub(crate) fn distinct<'a>(indices: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    indices.into_iter().filter(|index| seen.insert(*index)).collect()
}
