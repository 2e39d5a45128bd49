//! Products of matrices and vectors in the semirings of graph algorithms, on the compressed rows that a sparsity keeps.
//!
//! `matvec` multiplies by a dense vector, `frontier` by a sparse one, and `matmat` by a dense matrix. `masked` computes a
//! product only at the entries of a mask, and `minmax` has the rows of a sparse product whose terms are not summed.

pub(super) mod frontier;
pub(super) mod masked;
pub(super) mod matmat;
pub(super) mod matvec;
pub(super) mod minmax;

use super::sweep::Reduction;
use crate::storage::element::Scalar;
use crate::storage::summation::Compensated;

/// What an entry of a matrix and the element of the other operand that it meets contribute.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Term {
    Times,
    Plus,
    /// The matrix's entry alone.
    Matrix,
    /// The other operand's element alone.
    Other,
}

/// A sum of `Times` or `Matrix`, or a maximum or a minimum of any term. Zeros of the matrix take no part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Semiring {
    pub reduction: Reduction,
    pub term: Term,
    /// Whether zeros of the other operand take no part either.
    pub skips_other_zeros: bool,
}

/// The reduction of some terms.
#[derive(Clone, Copy)]
pub(super) struct Partial<T> {
    pub total: T,
    /// Not zero if any term took part in a maximum or a minimum. It is a number so that it shares a vector's lanes.
    pub taken: T,
}

impl Semiring {
    pub const fn sum_of(term: Term) -> Self {
        Self { reduction: Reduction::Sum, term, skips_other_zeros: false }
    }

    /// Calls `body` with this semiring as a constant, so that its loops are compiled for it. The closure must be
    /// `#[inline(always)]`.
    #[inline(always)]
    pub fn specialised<T: Scalar, R>(self, mut body: impl FnMut(Self) -> R) -> R {
        macro_rules! for_each_term {
            ($reduction:expr) => {
                match self.term {
                    Term::Times => body(Self { reduction: $reduction, term: Term::Times, ..self }),
                    Term::Plus => body(Self { reduction: $reduction, term: Term::Plus, ..self }),
                    Term::Matrix => body(Self { reduction: $reduction, term: Term::Matrix, ..self }),
                    Term::Other => body(Self { reduction: $reduction, term: Term::Other, ..self }),
                }
            };
        }
        match self.reduction {
            Reduction::Max if !T::DTYPE.is_complex() => for_each_term!(Reduction::Max),
            Reduction::Min if !T::DTYPE.is_complex() => for_each_term!(Reduction::Min),
            _ if self.term == Term::Matrix => body(Self::sum_of(Term::Matrix)),
            _ => body(Self::sum_of(Term::Times)),
        }
    }

    #[inline(always)]
    pub fn nothing<T: Scalar>(self) -> Partial<T> {
        Partial { total: self.reduction.identity(), taken: T::ZERO }
    }

    /// Takes in the term of a matrix's entry `a` and the other operand's element `x`.
    #[inline(always)]
    pub fn step<T: Scalar>(self, Partial { total, taken }: Partial<T>, a: T, x: T) -> Partial<T> {
        let term = match self.term {
            Term::Times => a.annihilating_times(x),
            Term::Plus => a.plus(x),
            Term::Matrix => a,
            Term::Other => x,
        };
        let combined = self.reduction.combine(total, term);
        if self.reduction == Reduction::Sum {
            return Partial { total: combined, taken };
        }
        let is_left_out = a.is_zero() | (self.skips_other_zeros & x.is_zero());
        Partial { total: if is_left_out { total } else { combined }, taken: if is_left_out { taken } else { T::ONE } }
    }

    /// The reduction of a long row, from those of its segments in order.
    pub fn joined<T: Scalar>(self, segments: impl Iterator<Item = Partial<T>>) -> Partial<T> {
        if self.reduction == Reduction::Sum {
            return Partial { total: Compensated::sum_of(segments.map(|segment| segment.total)), taken: T::ZERO };
        }
        segments.fold(self.nothing(), |all, segment| Partial {
            total: self.reduction.combine(all.total, segment.total),
            taken: all.taken.plus(segment.taken),
        })
    }

    #[inline(always)]
    pub fn result<T: Scalar>(self, Partial { total, taken }: Partial<T>, otherwise: T) -> T {
        if self.reduction != Reduction::Sum && taken.is_zero() { otherwise } else { total }
    }
}
