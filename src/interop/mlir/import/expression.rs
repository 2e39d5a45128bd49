//! Elementwise expressions over axes, which are what MLIR's values stand for until a sum needs a statement.

use goalc_tensor::kernel::Comparison;
use goalc_tensor::kernel::sweep::Reduction;
use goalc_tensor::{DType, Function};

/// An index. Its extent is kept by the writer.
pub(super) type Axis = usize;

/// Without an axis, the position `start`. With one and a start, a range of the axis's extent.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Subscript {
    pub axis: Option<Axis>,
    pub start: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Expression {
    Number(f64),
    /// The position along an axis.
    Position(Axis),
    /// An element of the writer's tensor of this number.
    Access(usize, Vec<Subscript>),
    /// The operator is one of `+ - * /`.
    Binary(Box<Expression>, char, Box<Expression>),
    Compare(Box<Expression>, Comparison, Box<Expression>),
    /// The maximum or the minimum of two.
    Extremum(Box<Expression>, Reduction, Box<Expression>),
    Call(Function, Box<Expression>),
    Convert(DType, Box<Expression>),
}

use Expression::{Access, Binary, Call, Compare, Convert, Extremum, Number, Position};

impl Expression {
    pub fn access(tensor: usize, axes: impl IntoIterator<Item = Option<Axis>>) -> Self {
        Access(tensor, axes.into_iter().map(|axis| Subscript { axis, start: None }).collect())
    }

    /// Arithmetic on two expressions. Front ends spell out every zero and one, which this leaves out.
    pub fn with(self, operator: char, other: Self) -> Self {
        // JAX writes the logistic function as 1 / (1 + exp(-x)), whose derivative by the chain rule overflows to NaN.
        if let (Number(1.0), '/', Some(exponent)) = (&self, operator, other.exponent_after_one()) {
            return exponent.clone().negated().apply(Function::Sigmoid);
        }
        match (self, operator, other) {
            (Number(0.0), '*' | '/', _) | (_, '*', Number(0.0)) => Number(0.0),
            (kept, '+' | '-', Number(0.0)) | (Number(0.0), '+', kept) => kept,
            (kept, '*' | '/', Number(1.0)) | (Number(1.0), '*', kept) => kept,
            (Number(0.0), '-', subtracted) => subtracted.negated(),
            (left, operator, right) => Binary(left.into(), operator, right.into()),
        }
    }

    /// `x`, if this is `1 + exp(x)`.
    fn exponent_after_one(&self) -> Option<&Self> {
        let Binary(left, '+', right) = self else { return None };
        match (&**left, &**right) {
            (Number(1.0), Call(Function::Exp, exponent)) | (Call(Function::Exp, exponent), Number(1.0)) => {
                Some(exponent)
            }
            _ => None,
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Binary(sign, '*', magnitude) if *sign == Number(-1.0) => *magnitude,
            _ => Number(-1.0).with('*', self),
        }
    }

    pub fn apply(self, function: Function) -> Self {
        Call(function, self.into())
    }

    pub fn convert(self, dtype: DType) -> Self {
        Convert(dtype, self.into())
    }

    pub fn compare(self, comparison: Comparison, other: Self) -> Self {
        Compare(self.into(), comparison, other.into())
    }

    /// The maximum or the minimum of two. Front ends start those from an infinity, which this leaves out.
    pub fn extremum(self, reduction: Reduction, other: Self) -> Self {
        let neutral = Number(if reduction == Reduction::Max { f64::NEG_INFINITY } else { f64::INFINITY });
        if self == neutral {
            other
        } else if other == neutral {
            self
        } else {
            Extremum(self.into(), reduction, other.into())
        }
    }

    /// The opposite of a condition.
    pub fn opposite(self) -> Self {
        match self {
            Compare(left, comparison, right) => Compare(left, comparison.negated(), right),
            Number(truth) => Number(f64::from(truth == 0.0)),
            _ => self.compare(Comparison::EQUAL, Number(0.0)),
        }
    }

    /// Chooses by a condition. That is exact, because a zero factor annihilates even an infinity or a NaN.
    pub fn select(self, yes: Self, no: Self) -> Self {
        // This is how torch-mlir writes `relu`. Its comparison holds for NaN, so both keep NaN.
        if no == Number(0.0) && self == yes.clone().compare(Comparison::AT_MOST.negated(), Number(0.0)) {
            return yes.apply(Function::Relu);
        }
        self.clone().with('*', yes).with('+', self.opposite().with('*', no))
    }

    /// The expressions directly inside it, from the left.
    pub fn parts(&self) -> Vec<&Self> {
        match self {
            Number(_) | Position(_) | Access(..) => Vec::new(),
            Binary(left, _, right) | Compare(left, _, right) | Extremum(left, _, right) => vec![left, right],
            Call(_, argument) | Convert(_, argument) => vec![argument],
        }
    }

    pub fn parts_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Number(_) | Position(_) | Access(..) => Vec::new(),
            Binary(left, _, right) | Compare(left, _, right) | Extremum(left, _, right) => vec![left, right],
            Call(_, argument) | Convert(_, argument) => vec![argument],
        }
    }

    /// The parts that have no parts, from the left.
    pub fn leaves(&self) -> Vec<&Self> {
        let parts = self.parts();
        if parts.is_empty() { vec![self] } else { parts.into_iter().flat_map(Self::leaves).collect() }
    }

    /// The number of its operations and leaves.
    pub fn size(&self) -> usize {
        1 + self.parts().into_iter().map(Self::size).sum::<usize>()
    }

    /// The distinct axes, in order of appearance.
    pub fn axes(&self) -> Vec<Axis> {
        let mut axes = Vec::new();
        for axis in self.leaves().into_iter().flat_map(Self::own_axes) {
            if !axes.contains(&axis) {
                axes.push(axis);
            }
        }
        axes
    }

    /// The axes of a leaf.
    pub fn own_axes(&self) -> Vec<Axis> {
        match self {
            Position(axis) => vec![*axis],
            Access(_, subscripts) => subscripts.iter().filter_map(|subscript| subscript.axis).collect(),
            _ => Vec::new(),
        }
    }

    /// Replaces axes. One that becomes none is fixed at its first position.
    pub fn rename(&mut self, renamed: &[(Axis, Option<Axis>)]) {
        let new = |axis: Axis| renamed.iter().find(|(old, _)| *old == axis).map_or(Some(axis), |&(_, new)| new);
        match self {
            Position(axis) => *self = new(*axis).map_or(Number(0.0), Position),
            Access(_, subscripts) => subscripts.iter_mut().for_each(|at| at.axis = at.axis.and_then(new)),
            _ => self.parts_mut().into_iter().for_each(|part| part.rename(renamed)),
        }
    }

    /// The least and greatest value of an integer expression, by interval arithmetic, if no tensor affects them.
    pub fn bounds(&self, extent: &dyn Fn(Axis) -> Option<u64>) -> Option<[f64; 2]> {
        match self {
            Number(value) => Some([*value; 2]),
            Position(axis) => Some([0.0, extent(*axis)? as f64]),
            Compare(..) => Some([0.0, 1.0]),
            Convert(DType::I64, argument) => argument.bounds(extent),
            Binary(left, operator @ ('+' | '-' | '*'), right) => {
                let (left, right) = (left.bounds(extent)?, right.bounds(extent)?);
                let combine = |x: f64, y: f64| match operator {
                    '+' => x + y,
                    '-' => x - y,
                    _ => x * y,
                };
                let corners = left.map(|x| right.map(|y| combine(x, y))).concat();
                Some([corners.iter().copied().reduce(f64::min)?, corners.iter().copied().reduce(f64::max)?])
            }
            _ => None,
        }
    }
}
