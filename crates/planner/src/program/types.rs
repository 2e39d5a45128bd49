//! The type of an expression, which follows from that expression alone.
//!
//! Types promote as in NumPy. Numbers, constants and the results of comparisons are *weak*, as Python's scalars are in
//! NumPy 2 (NEP 50) and JAX: they say only whether they are integers or complex, and take the precision of the tensors they meet.

use goalc_tensor::kernel::sweep::Binary;
use goalc_tensor::{DType, Function};

use super::syntax::{Atom, Term, natural_number};
use crate::ir::graph::Literal;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Type {
    /// If weak, the type that it has on its own: `I64`, `F64` or `C128`.
    pub dtype: DType,
    pub is_weak: bool,
}

impl Type {
    pub const WEAK_INTEGER: Self = Self { dtype: DType::I64, is_weak: true };
    const WEAK_FLOAT: Self = Self { dtype: DType::F64, is_weak: true };
    const WEAK_COMPLEX: Self = Self { dtype: DType::C128, is_weak: true };

    pub fn strong(dtype: DType) -> Self {
        Self { dtype, is_weak: false }
    }

    pub fn of_constant(values: &Literal) -> Self {
        let is_integer = match values {
            Literal::Filled(value) => value.as_integer().is_some(),
            Literal::Listed(values) => values.iter().all(|value| value.as_integer().is_some()),
            Literal::Identity | Literal::Positions => true,
            Literal::ImaginaryUnit => return Self::WEAK_COMPLEX,
        };
        if is_integer { Self::WEAK_INTEGER } else { Self::WEAK_FLOAT }
    }

    /// The type of a sum or a product of both.
    pub fn promote(self, other: Self) -> Self {
        match (self.is_weak, other.is_weak) {
            (true, false) => other.promote(self),
            (false, true) if other.dtype == DType::I64 => self,
            (false, true) if other.dtype.is_complex() => Self::strong(self.dtype.inexact().promote(DType::C64)),
            (false, true) => Self::strong(self.dtype.inexact()),
            _ => Self { dtype: self.dtype.promote(other.dtype), ..self },
        }
    }

    /// The type in which it is computed, as part of an expression that is computed in `context`.
    pub fn within(self, context: DType) -> DType {
        let precision = Function::Real.result_type(context);
        match self {
            Self { is_weak: false, dtype } => dtype,
            Self::WEAK_INTEGER => precision,
            Self::WEAK_COMPLEX => precision.inexact().promote(DType::C64),
            _ => precision.inexact(),
        }
    }
}

/// Finds the types of expressions from those of the tensors in them.
pub(super) trait Typing {
    fn of_tensor(&self, name: &str) -> Type;

    /// The type of a function's result.
    fn of_call(&self, function: Function, argument: Type) -> Type {
        Type { dtype: function.result_type(argument.dtype), ..argument }
    }

    fn of_terms(&self, terms: &[Term]) -> Type {
        terms.iter().map(|term| self.of_term(term)).fold(Type::WEAK_INTEGER, Type::promote)
    }

    fn of_term(&self, term: &Term) -> Type {
        let divides = term.factors.iter().any(|factor| factor.divides);
        let least = if divides { Type::WEAK_FLOAT } else { Type::WEAK_INTEGER };
        term.atoms().map(|atom| self.of_atom(atom)).fold(least, Type::promote)
    }

    fn of_atom(&self, atom: &Atom) -> Type {
        match atom {
            Atom::Number { integer: true, .. } | Atom::Compare(..) => Type::WEAK_INTEGER,
            Atom::Number { .. } => Type::WEAK_FLOAT,
            Atom::Imaginary(_) => Type::WEAK_COMPLEX,
            Atom::Tensor(access) => self.of_tensor(&access.name.text),
            // Single precision could not tell large positions apart.
            Atom::Position(_) => Type::strong(DType::I64),
            Atom::Bracket(terms) | Atom::Sum(_, terms) => self.of_terms(terms),
            Atom::Call(function, terms) => self.of_call(*function, self.of_terms(terms)),
            Atom::Reduce(reduce) => self.of_terms(&reduce.body).promote(self.of_terms(&reduce.otherwise)),
            Atom::Binary(binary, left, right) => {
                // A negative exponent gives a fraction, so integers stay so only where it cannot be one.
                let is_inexact =
                    *binary == Binary::Atan2 || *binary == Binary::Power && natural_number(right).is_none();
                let least = if is_inexact { Type::WEAK_FLOAT } else { Type::WEAK_INTEGER };
                self.of_terms(left).promote(self.of_terms(right)).promote(least)
            }
            Atom::Convert(dtype, _) => Type::strong(*dtype),
        }
    }
}
