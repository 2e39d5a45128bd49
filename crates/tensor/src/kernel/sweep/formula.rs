//! A formula: the value of one point, as steps on the operands' elements there.
//!
//! It is evaluated a step at a time on a batch of points, as a vectorised database evaluates an expression. Each step
//! gives the same bits as the kernel that does it alone.

use serde::{Deserialize, Serialize};

use crate::DType;
use crate::kernel::{Comparison, Function, elementary};
use crate::storage::element::{Scalar, with_type};
use crate::storage::simd;

/// A number, exactly. It can be a key, and JSON keeps it even when it is infinite.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Constant {
    Integer(i64),
    /// The bits of an `f64`.
    Float(u64),
}

impl Constant {
    pub const ZERO: Self = Self::Integer(0);
    pub const ONE: Self = Self::Integer(1);

    pub fn to<T: Scalar>(self) -> T {
        match self {
            Self::Integer(value) if T::DTYPE == DType::I64 => bytemuck::cast(value),
            Self::Integer(value) => T::from_complex((value as f64).into()),
            Self::Float(bits) => T::from_complex(f64::from_bits(bits).into()),
        }
    }

    pub fn is_zero(self) -> bool {
        self.to::<f64>() == 0.0
    }
}

/// An operation on two values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Binary {
    Plus,
    Minus,
    /// Zero annihilates.
    Times,
    /// Zero over anything is zero.
    Over,
    Power,
    /// The larger, or NaN if either is. So is `Minimum` the smaller.
    Maximum,
    Minimum,
    /// The remainder of a division that rounds down.
    Mod,
    /// The angle of the point (second, first).
    Atan2,
    /// One where it holds, and zero elsewhere.
    Compare(Comparison),
}

impl Binary {
    /// Those that programs call as functions. None of them takes complex values.
    pub const NAMED: [(&str, Self); 4] =
        [("maximum", Self::Maximum), ("minimum", Self::Minimum), ("mod", Self::Mod), ("atan2", Self::Atan2)];

    pub fn name(self) -> Option<&'static str> {
        Self::NAMED.iter().find(|known| known.1 == self).map(|known| known.0)
    }

    fn map<T: Scalar>(self, left: &[T], right: &[T], to: &mut [T]) {
        #[inline(always)]
        fn each<T: Scalar>([left, right]: [&[T]; 2], to: &mut [T], combine: impl Fn(T, T) -> T) {
            for (to, (&x, &y)) in to.iter_mut().zip(left.iter().zip(right)) {
                *to = combine(x, y);
            }
        }
        let both = [left, right];
        simd::with_widest_arithmetic(
            #[inline(always)]
            |_| match self {
                Self::Plus => each(both, to, T::plus),
                Self::Minus => each(both, to, |x, y| x.plus(y.negated())),
                Self::Times => each(both, to, T::annihilating_times),
                Self::Over => each(both, to, T::annihilating_over),
                Self::Maximum => each(both, to, T::larger),
                Self::Minimum => each(both, to, T::smaller),
                Self::Compare(comparison) => {
                    each(both, to, |x, y| if comparison.holds(x, y) { T::ONE } else { T::ZERO });
                }
                Self::Power | Self::Mod | Self::Atan2 => each(both, to, |x, y| self.by_library(x, y)),
            },
        );
    }

    /// The operations that are left to library functions, and so are not vectorised.
    #[inline(never)]
    fn by_library<T: Scalar>(self, x: T, y: T) -> T {
        if T::DTYPE == DType::I64 {
            let (x, y): (i64, i64) = (bytemuck::cast(x), bytemuck::cast(y));
            let rest = x.checked_rem(y).unwrap_or(0);
            return bytemuck::cast(match self {
                // By squaring, since the exponent may have all of 63 bits.
                Self::Power => (0..63).rev().fold(1i64, |power, bit| {
                    power.wrapping_mul(power).wrapping_mul(if y >> bit & 1 == 1 { x } else { 1 })
                }),
                _ if rest != 0 && (rest < 0) != (y < 0) => rest + y,
                _ => rest,
            });
        }
        // Adding zero turns a negative zero positive, as an absent entry is.
        let (z, w) = (x.plus(T::ZERO).to_complex(), y.plus(T::ZERO).to_complex());
        T::from_complex(match self {
            Self::Power if T::DTYPE.is_complex() => elementary::complex_power(z, w),
            Self::Power => z.re.powf(w.re).into(),
            Self::Atan2 => z.re.atan2(w.re).into(),
            _ => {
                let rest = z.re % w.re;
                (if rest != 0.0 && (rest < 0.0) != (w.re < 0.0) { rest + w.re } else { rest }).into()
            }
        })
    }
}

/// The numbers in `Apply` and `Binary` are those of earlier steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    Operand(usize),
    Constant(Constant),
    Apply(Function, usize),
    Binary(Binary, usize, usize),
}

/// Steps, of which the last gives the value.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Formula {
    pub steps: Vec<Step>,
}

impl Formula {
    /// The first operand as it is.
    pub fn identity() -> Self {
        Self { steps: vec![Step::Operand(0)] }
    }

    /// An operation on the first two operands.
    pub fn of(binary: Binary) -> Self {
        Self { steps: vec![Step::Operand(0), Step::Operand(1), Step::Binary(binary, 0, 1)] }
    }

    /// Adds a step unless it is there already, and returns its number.
    pub fn add(&mut self, step: Step) -> usize {
        self.steps.iter().position(|known| *known == step).unwrap_or_else(|| {
            self.steps.push(step);
            self.steps.len() - 1
        })
    }

    /// Adds the steps of another formula, whose operands are the steps `arguments` of this one.
    pub fn splice(&mut self, other: &Self, arguments: &[usize]) -> usize {
        let mut numbers = Vec::new();
        for &step in &other.steps {
            numbers.push(match step {
                Step::Operand(operand) => arguments[operand],
                Step::Constant(_) => self.add(step),
                Step::Apply(function, x) => self.add(Step::Apply(function, numbers[x])),
                Step::Binary(binary, x, y) => self.add(Step::Binary(binary, numbers[x], numbers[y])),
            });
        }
        numbers[numbers.len() - 1]
    }

    /// Whether the value is zero, whatever the other operands are, where those that `is_zero` names are zero.
    pub fn vanishes(&self, dtype: DType, is_zero: &dyn Fn(usize) -> bool) -> bool {
        self.vanishes_at(dtype, &|operand| is_zero(operand).then_some(Constant::ZERO))
    }

    /// Whether the value is zero, whatever the other operands are, where some have the values that `known` gives.
    pub fn vanishes_at(&self, dtype: DType, known: &dyn Fn(usize) -> Option<Constant>) -> bool {
        with_type!(dtype, T => self.value_given(&|operand| known(operand).map(Constant::to::<T>)) == Some(T::ZERO))
    }

    /// The value, if it follows from those of some operands.
    pub(super) fn value_given<T: Scalar>(&self, known: &dyn Fn(usize) -> Option<T>) -> Option<T> {
        let mut values: Vec<Option<T>> = Vec::with_capacity(self.steps.len());
        for &step in &self.steps {
            let mut result = [T::ZERO];
            let is_zero = |step: usize| values[step].is_some_and(T::is_zero);
            let is_known = match step {
                Step::Operand(operand) => known(operand).map(|value| result = [value]),
                Step::Constant(constant) => Some(constant.to()).map(|value| result = [value]),
                Step::Apply(function, x) => values[x].map(|x| function.map(&[x], &mut result)),
                Step::Binary(Binary::Times, x, y) if is_zero(x) || is_zero(y) => Some(()),
                Step::Binary(Binary::Over, x, _) if is_zero(x) => Some(()),
                Step::Binary(binary, x, y) => {
                    values[x].zip(values[y]).map(|(x, y)| binary.map(&[x], &[y], &mut result))
                }
            };
            values.push(is_known.map(|()| result[0]));
        }
        values.pop().flatten()
    }

    /// Whether it may be zero at many points where no operand is.
    pub fn makes_zeros(&self) -> bool {
        self.steps.iter().any(|step| match *step {
            Step::Apply(function, _) => function.makes_zeros(),
            Step::Binary(binary, ..) => matches!(binary, Binary::Compare(_) | Binary::Maximum | Binary::Minimum),
            _ => false,
        })
    }
}

/// The values of a formula's steps at a batch of points.
pub(in crate::kernel) struct Registers<'a, T> {
    formula: &'a Formula,
    values: Vec<T>,
    batch: usize,
}

impl<'a, T: Scalar> Registers<'a, T> {
    pub fn new(formula: &'a Formula, batch: usize) -> Self {
        let mut values = Vec::with_capacity(formula.steps.len() * batch);
        for step in &formula.steps {
            let value = if let Step::Constant(constant) = step { constant.to() } else { T::ZERO };
            values.resize(values.len() + batch, value);
        }
        Self { formula, values, batch }
    }

    /// The formula at `len` points. `load` writes an operand's elements there.
    pub fn evaluate(&mut self, len: usize, load: &mut dyn FnMut(usize, &mut [T])) -> &mut [T] {
        let batch = self.batch;
        for (number, &step) in self.formula.steps.iter().enumerate() {
            let (earlier, own) = self.values.split_at_mut(number * batch);
            let (own, of) = (&mut own[..len], |step: usize| &earlier[step * batch..][..len]);
            match step {
                Step::Operand(operand) => load(operand, own),
                Step::Constant(_) => {}
                Step::Apply(function, x) => function.map(of(x), own),
                Step::Binary(binary, x, y) => binary.map(of(x), of(y), own),
            }
        }
        let last = self.formula.steps.len() - 1;
        // The caller may have overwritten it.
        if let Step::Constant(constant) = self.formula.steps[last] {
            self.values[last * batch..].fill(constant.to());
        }
        &mut self.values[last * batch..][..len]
    }
}
