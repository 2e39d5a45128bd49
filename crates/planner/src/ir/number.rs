//! The numbers of a program: its literals, the values of its constants, and the coefficients of its sums.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use goalc_tensor::DType;
use goalc_tensor::kernel::sweep::Constant;
use serde::{Deserialize, Serialize};

/// An `f64` holds every integer up to this magnitude.
const LARGEST_EXACT_FLOAT: u64 = 1 << f64::MANTISSA_DIGITS;
/// Marks a [`Number::LargeInteger`] in saved plans, where plain digits stand for the nearest float.
const INTEGER_SUFFIX: &str = "i64";
/// A coefficient within this factor of 1 is moderate in single precision. That is 1/32 of the range of exponents.
const MODERATE_SINGLE: f64 = (1u64 << 4) as f64;
/// The same share of the range in double precision.
const MODERATE_DOUBLE: f64 = (1u64 << 32) as f64;

/// Any `f64` or `i64`, exactly. It can be a key, and JSON keeps it even when it is infinite.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Number {
    Float(f64),
    /// An integer of a magnitude above 2^53. Smaller ones are floats, so that equal expressions are equal nodes.
    LargeInteger(i64),
}

impl Number {
    pub const ZERO: Self = Self::Float(0.0);
    pub const ONE: Self = Self::Float(1.0);
    pub const MINUS_ONE: Self = Self::Float(-1.0);

    pub fn integer(value: i64) -> Self {
        if value.unsigned_abs() <= LARGEST_EXACT_FLOAT { Self::Float(value as f64) } else { Self::LargeInteger(value) }
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::LargeInteger(value) => value as f64,
        }
    }

    /// The nearest integer towards zero.
    pub fn to_i64(self) -> i64 {
        match self {
            Self::Float(value) => value as i64,
            Self::LargeInteger(value) => value,
        }
    }

    /// The integer that it is. A float past 2^53 may have been rounded, so it does not count as one.
    pub fn as_integer(self) -> Option<i64> {
        match self {
            Self::Float(value) if value.fract() != 0.0 || value.abs() > LARGEST_EXACT_FLOAT as f64 => None,
            _ => Some(self.to_i64()),
        }
    }

    pub fn is_zero(self) -> bool {
        self.to_f64() == 0.0
    }

    /// As a node of this type holds it: only integer nodes have use for exact large integers.
    pub fn for_type(self, dtype: DType) -> Self {
        if dtype == DType::I64 { self } else { Self::Float(self.to_f64()) }
    }

    /// The product, as part of an expression of this type. Zero annihilates, as it does in tensors.
    pub fn times(self, other: Self, dtype: DType) -> Self {
        if self.is_zero() || other.is_zero() {
            return Self::ZERO;
        }
        self.exactly(other, dtype, i64::overflowing_mul).unwrap_or(Self::Float(self.to_f64() * other.to_f64()))
    }

    /// The sum, as part of an expression of this type.
    pub fn plus(self, other: Self, dtype: DType) -> Self {
        self.exactly(other, dtype, i64::overflowing_add).unwrap_or(Self::Float(self.to_f64() + other.to_f64()))
    }

    /// An operation on two integers. It wraps in an integer expression, and in any other is left to floats.
    fn exactly(self, other: Self, dtype: DType, operation: fn(i64, i64) -> (i64, bool)) -> Option<Self> {
        let (result, wrapped) = operation(self.as_integer()?, other.as_integer()?);
        (!wrapped || dtype == DType::I64).then_some(Self::integer(result))
    }

    /// The relation of two numbers; none if one is NaN.
    pub fn relation(self, other: Self) -> Option<Ordering> {
        match self.as_integer().zip(other.as_integer()) {
            Some((left, right)) => Some(left.cmp(&right)),
            None => self.to_f64().partial_cmp(&other.to_f64()),
        }
    }

    /// Whether, as a coefficient, it may be applied after a product instead of before, as BLAS applies its alpha.
    ///
    /// That saves a scaled copy of an operand. For integers it is exact. For floats it changes where the product
    /// overflows or underflows by the coefficient's own size, so only coefficients near 1 are moved.
    pub fn is_moderate(self, dtype: DType) -> bool {
        let limit = match dtype {
            DType::I64 => return true,
            DType::F32 | DType::C64 => MODERATE_SINGLE,
            _ => MODERATE_DOUBLE,
        };
        self.is_zero() || (1.0 / limit..=limit).contains(&self.to_f64().abs())
    }

    fn key(self) -> (bool, u64) {
        match self {
            Self::Float(value) => (false, value.to_bits()),
            Self::LargeInteger(value) => (true, value.cast_unsigned()),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Number {}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// The shortest text that gives the same number: an integer's digits, or a float with an exponent if it needs one.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_integer() {
            Some(integer) => write!(f, "{integer}"),
            None => write!(f, "{:?}", self.to_f64()),
        }
    }
}

impl From<Number> for Constant {
    fn from(number: Number) -> Self {
        number.as_integer().map_or(Self::Float(number.to_f64().to_bits()), Self::Integer)
    }
}

impl From<Constant> for Number {
    fn from(constant: Constant) -> Self {
        match constant {
            Constant::Integer(value) => Self::integer(value),
            Constant::Float(bits) => Self::Float(f64::from_bits(bits)),
        }
    }
}

impl From<Number> for String {
    fn from(number: Number) -> Self {
        match number {
            Number::Float(value) => value.to_string(),
            Number::LargeInteger(value) => format!("{value}{INTEGER_SUFFIX}"),
        }
    }
}

impl TryFrom<String> for Number {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = match text.strip_suffix(INTEGER_SUFFIX) {
            Some(digits) => digits.parse().ok().map(Self::integer),
            None => text.parse().ok().map(Self::Float),
        };
        number.ok_or_else(|| format!("`{text}` is not a number"))
    }
}
