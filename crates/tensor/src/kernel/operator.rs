//! The operators of an array library: the elementwise kernels on operands that broadcast as in NumPy.
//!
//! An operand that is repeated is never copied where a sparse one says which of its elements are needed.

use std::cmp::Ordering;
use std::str::FromStr;

use goalc_base::{Error, Result};

use super::{Comparison, Context, Function, Label, Support};
use crate::shape::broadcast::{common_shape, kept_modes};
use crate::storage::element::{Scalar, with_type};
use crate::{DType, Tensor};

/// One of `+ - * /` and `< <= > >= == !=`, which is parsed from that symbol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Operator(Kind);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Add,
    Subtract,
    Multiply,
    Divide,
    Compare(Comparison),
}

impl FromStr for Operator {
    type Err = Error;

    fn from_str(symbol: &str) -> Result<Self> {
        let unknown = || Error::usage(format!("unknown operator `{symbol}`: there are + - * / < <= > >= == !="));
        Ok(Self(match symbol {
            "+" => Kind::Add,
            "-" => Kind::Subtract,
            "*" => Kind::Multiply,
            "/" => Kind::Divide,
            _ => Kind::Compare(Comparison::from_symbol(symbol).ok_or_else(unknown)?),
        }))
    }
}

impl Context {
    /// Combines two tensors element by element, with NumPy's broadcasting. A comparison gives ones and zeros as `i64`.
    /// The result is sparse wherever zeros of the operands make it zero.
    ///
    /// ```
    /// use goalc::tensor::{Context, Tensor};
    ///
    /// let a = Tensor::from_coordinates(&[1 << 40, 2], &[&[3u64, 9], &[0, 1]], vec![4.0, 1.0])?;
    /// let large = Context::new().operate(">".parse()?, &a, &Tensor::from_dense(&[2], vec![3.0, 2.0])?)?;
    /// assert_eq!(large.to_coordinates::<i64>()?, (vec![vec![3], vec![0]], vec![1]));
    /// # Ok::<(), goalc::Error>(())
    /// ```
    pub fn operate(&self, Operator(kind): Operator, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (shape, dtype) = (common_shape(a.shape(), b.shape())?, a.dtype().promote(b.dtype()));
        let (a, b) = (&a.cast(dtype)?, &b.cast(dtype)?);
        let whole = |tensor: &Tensor| tensor.broadcast_to(&shape);
        match kind {
            Kind::Add => self.add(&whole(a)?, &whole(b)?),
            Kind::Subtract => self.add(&whole(a)?, &whole(&self.negate(b)?)?),
            Kind::Multiply => self.multiply_to(&shape, a, b),
            Kind::Divide if a.is_dense() || b.is_dense() || b.shape() == shape => self.divide(&whole(a)?, &whole(b)?),
            Kind::Divide => self.divide(&whole(a)?, &self.multiply_to(&shape, &self.apply(Function::Nonzero, a)?, b)?),
            Kind::Compare(comparison) if comparison.needs_order() && dtype.is_complex() => {
                Err(Error::usage("complex values have no order"))
            }
            Kind::Compare(comparison) => {
                self.compare_to(&shape, comparison, &a.untiled()?, &b.untiled()?)?.cast(DType::I64)
            }
        }
    }

    /// The tensor with the opposite signs.
    pub fn negate(&self, tensor: &Tensor) -> Result<Tensor> {
        if tensor.device() != crate::Device::Cpu {
            return self.scale(tensor, -1.0);
        }
        with_type!(tensor.dtype(), T => super::function::map(tensor, T::negated))
    }

    fn multiply_to(&self, shape: &[u64], a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let ((of_a, a_shape), (of_b, b_shape)) = (kept_modes(a.shape(), shape)?, kept_modes(b.shape(), shape)?);
        let out = Vec::from_iter(0..shape.len() as Label);
        self.contract((&a.reshape(&a_shape)?, &of_a), (&b.reshape(&b_shape)?, &of_b), &out)
    }

    fn compare_to(&self, shape: &[u64], comparison: Comparison, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let on = |support, comparison, a: &Tensor, b: &Tensor| {
            self.compare(comparison, &a.broadcast_to(shape)?, &b.broadcast_to(shape)?, support)
        };
        let fails_for_zero = || {
            let zeros = with_type!(b.dtype(), T => Tensor::filled(b.shape(), T::ZERO));
            Ok::<_, Error>(self.compare(comparison, &zeros, b, Support::Everywhere)?.nnz() == 0)
        };
        match (a.is_dense(), b.is_dense()) {
            (true, false) => self.compare_to(shape, comparison.swapped(), b, a),
            (false, true) if fails_for_zero()? => on(Support::Nonzeros, comparison, a, b),
            (false, false) if !comparison.holds_for(Some(Ordering::Equal)) => {
                let sides =
                    [on(Support::Nonzeros, comparison, a, b)?, on(Support::Nonzeros, comparison.swapped(), b, a)?];
                self.apply(Function::Nonzero, &self.sum(&sides)?)
            }
            _ => on(Support::Everywhere, comparison, a, b),
        }
    }
}
