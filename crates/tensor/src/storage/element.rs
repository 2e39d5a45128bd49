//! The types of a tensor's values: [`DType`] names one at run time, [`Values`] is an array of any, and [`Scalar`] is
//! the arithmetic that generic kernels use. [`with_type`] goes from the first to the last.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use goalc_base::{Error, Result};
use num_complex::{Complex32, Complex64};

/// The type of a tensor's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum DType {
    /// 64-bit integers, which wrap.
    I64,
    /// Single precision.
    F32,
    /// Double precision.
    F64,
    /// Complex, with single-precision parts.
    C64,
    /// Complex, with double-precision parts.
    C128,
}

impl DType {
    pub(crate) const ALL: [Self; 5] = [Self::I64, Self::F32, Self::F64, Self::C64, Self::C128];

    /// The type that holds both, as in NumPy.
    pub fn promote(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::F32, Self::C64) | (Self::C64, Self::F32) => Self::C64,
            _ if self.is_complex() || other.is_complex() => Self::C128,
            _ => Self::F64,
        }
    }

    /// The bytes of one value.
    pub fn size(self) -> usize {
        with_type!(self, T => size_of::<T>())
    }

    /// Whether values have an imaginary part.
    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// The type of quotients and roots of such values.
    #[doc(hidden)]
    pub fn inexact(self) -> Self {
        if self == Self::I64 { Self::F64 } else { self }
    }

    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        ["i64", "f32", "f64", "c64", "c128"][self as usize]
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|dtype| dtype.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| Error::usage(format!("unknown type `{name}`: tensors hold i64, f32, f64, c64 or c128")))
    }
}

/// Evaluates an expression with a type name standing for the Rust type of a [`DType`].
#[macro_export]
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::DType::I64 => {
                type $T = i64;
                $body
            }
            $crate::DType::F32 => {
                type $T = f32;
                $body
            }
            $crate::DType::F64 => {
                type $T = f64;
                $body
            }
            $crate::DType::C64 => {
                type $T = num_complex::Complex32;
                $body
            }
            $crate::DType::C128 => {
                type $T = num_complex::Complex64;
                $body
            }
            // `DType` is non-exhaustive, so other crates need this arm.
            #[allow(unreachable_patterns)]
            _ => unreachable!("`with_type` lists every type"),
        }
    };
}
pub use with_type;

/// An array of any element type.
#[derive(Debug)]
pub enum Values {
    I64(Vec<i64>),
    F32(Vec<f32>),
    F64(Vec<f64>),
    C64(Vec<Complex32>),
    C128(Vec<Complex64>),
    External(External),
}

impl Values {
    pub fn dtype(&self) -> DType {
        match self {
            Self::I64(_) => DType::I64,
            Self::F32(_) => DType::F32,
            Self::F64(_) => DType::F64,
            Self::C64(_) => DType::C64,
            Self::C128(_) => DType::C128,
            Self::External(external) => external.dtype,
        }
    }

    pub fn len(&self) -> usize {
        with_type!(self.dtype(), T => T::view(self).len())
    }

    pub fn as_bytes(&self) -> &[u8] {
        with_type!(self.dtype(), T => bytemuck::cast_slice(T::view(self)))
    }
}

/// Values in memory that another library owns.
pub struct External {
    pub dtype: DType,
    /// Whether the memory is a shared mapping of a file, whose pages can be given back at any time.
    pub(super) is_mapped: bool,
    owner: Box<dyn AsRef<[u8]> + Send + Sync>,
}

impl External {
    pub fn new<T: Scalar>(owner: impl AsRef<[T]> + Send + Sync + 'static) -> Self {
        Self { dtype: T::DTYPE, is_mapped: false, owner: Box::new(AsBytes(owner, PhantomData)) }
    }

    pub fn as_bytes(&self) -> &[u8] {
        (*self.owner).as_ref()
    }
}

impl fmt::Debug for External {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "External({}, {} bytes)", self.dtype, self.as_bytes().len())
    }
}

struct AsBytes<O, T>(O, PhantomData<T>);

impl<O: AsRef<[T]>, T: Scalar> AsRef<[u8]> for AsBytes<O, T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(self.0.as_ref())
    }
}

/// A Rust type that tensors can hold: `i64`, `f32`, `f64`, `Complex<f32>` or `Complex<f64>`.
pub trait Element: Scalar {}

/// What kernels need of an element. It is not exported, which seals [`Element`].
pub trait Scalar: bytemuck::Pod + PartialEq + Send + Sync + fmt::Debug {
    const DTYPE: DType;
    const ZERO: Self;
    const ONE: Self;

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// `self * other + addend`, rounded once if it is real. That is slow unless the processor has an instruction for it.
    fn fused_times_plus(self, other: Self, addend: Self) -> Self;
    fn over(self, other: Self) -> Self;
    fn negated(self) -> Self;
    /// Whether it is less. No complex value is.
    fn below(self, other: Self) -> bool;
    fn finite(self) -> bool;
    fn magnitude(self) -> f64;
    fn to_complex(self) -> Complex64;
    fn from_complex(value: Complex64) -> Self;

    fn wrap(values: Vec<Self>) -> Values;
    /// Panics if `values` has another type.
    fn view(values: &Values) -> &[Self];
    /// Panics if `values` has another type. External values are copied first.
    fn view_mut(values: &mut Values) -> &mut Vec<Self>;

    #[inline(always)]
    fn is_zero(self) -> bool {
        self == Self::ZERO
    }

    /// Whether every part is NaN, so that no further term can change a sum.
    fn is_all_nan(self) -> bool {
        let value = self.to_complex();
        value.re.is_nan() && (value.im.is_nan() || !Self::DTYPE.is_complex())
    }

    /// The larger of two real values, or NaN if either is.
    #[inline(always)]
    #[expect(clippy::eq_op, reason = "only NaN differs from itself")]
    fn larger(self, other: Self) -> Self {
        if self.below(other) | (other != other) { other } else { self }
    }

    /// The smaller of two real values, or NaN if either is.
    #[inline(always)]
    #[expect(clippy::eq_op, reason = "only NaN differs from itself")]
    fn smaller(self, other: Self) -> Self {
        if other.below(self) | (other != other) { other } else { self }
    }

    /// The product under the rule that zero annihilates infinities and NaN.
    #[inline(always)]
    fn annihilating_times(self, other: Self) -> Self {
        if self.is_zero() | other.is_zero() { Self::ZERO } else { self.times(other) }
    }

    /// The quotient under the rule that zero over anything is zero.
    #[inline(always)]
    fn annihilating_over(self, other: Self) -> Self {
        // Adding zero turns a negative zero positive, as an absent entry is.
        if self.is_zero() { Self::ZERO } else { self.over(other.plus(Self::ZERO)) }
    }
}

macro_rules! element {
    ($T:ty, $variant:ident, $zero:expr, $one:expr, |$x:ident, $y:ident, $z:ident| {
        plus: $plus:expr, times: $times:expr, fused: $fused:expr, over: $over:expr, negated: $negated:expr, finite: $finite:expr,
        below: $below:expr, magnitude: $magnitude:expr, to_complex: $to_complex:expr, from_complex: $from_complex:expr $(,)?
    }) => {
        impl Element for $T {}

        #[rustfmt::skip]
        impl Scalar for $T {
            const DTYPE: DType = DType::$variant;
            const ZERO: Self = $zero;
            const ONE: Self = $one;

            #[inline(always)] fn plus(self, $y: Self) -> Self { let $x = self; $plus }
            #[inline(always)] fn times(self, $y: Self) -> Self { let $x = self; $times }
            #[inline(always)] fn fused_times_plus(self, $y: Self, $z: Self) -> Self { let $x = self; $fused }
            #[inline(always)] fn over(self, $y: Self) -> Self { let $x = self; $over }
            #[inline(always)] fn negated(self) -> Self { let $x = self; $negated }
            #[inline(always)] fn below(self, $y: Self) -> bool { let $x = self; $below }
            #[inline(always)] fn finite(self) -> bool { let $x = self; $finite }
            #[inline(always)] fn magnitude(self) -> f64 { let $x = self; $magnitude }
            #[inline(always)] fn to_complex(self) -> Complex64 { let $x = self; $to_complex }
            #[inline(always)] fn from_complex($z: Complex64) -> Self { $from_complex }

            fn wrap(values: Vec<Self>) -> Values {
                Values::$variant(values)
            }

            fn view(values: &Values) -> &[Self] {
                match values {
                    Values::$variant(values) => values,
                    Values::External(external) if external.dtype == Self::DTYPE => bytemuck::cast_slice(external.as_bytes()),
                    _ => unreachable!("values are cast before they are used"),
                }
            }

            fn view_mut(values: &mut Values) -> &mut Vec<Self> {
                if let Values::External(_) = values {
                    *values = Self::wrap(Self::view(values).to_vec());
                }
                let Values::$variant(values) = values else { unreachable!("values are cast before they are used") };
                values
            }
        }
    };
}

macro_rules! real_and_complex {
    ($T:ty, $real:ident, $C:ty, $complex:ident) => {
        element!($T, $real, 0.0, 1.0, |x, y, z| {
            plus: x + y, times: x * y, fused: x.mul_add(y, z), over: x / y, negated: -x, finite: x.is_finite(),
            below: x < y, magnitude: f64::from(x.abs()), to_complex: Complex64::new(x.into(), 0.0), from_complex: z.re as $T,
        });
        element!($C, $complex, <$C>::new(0.0, 0.0), <$C>::new(1.0, 0.0), |x, y, z| {
            plus: x + y, times: x * y, fused: z + x * y, over: <$C>::from_complex(quotient(x.to_complex(), y.to_complex())),
            negated: -x, finite: x.is_finite(), below: { let _ = (x, y); false }, magnitude: x.to_complex().norm(),
            to_complex: Complex64::new(x.re.into(), x.im.into()), from_complex: <$C>::new(z.re as $T, z.im as $T),
        });
    };
}

real_and_complex!(f32, F32, Complex32, C64);
real_and_complex!(f64, F64, Complex64, C128);
element!(i64, I64, 0, 1, |x, y, z| {
    plus: x.wrapping_add(y), times: x.wrapping_mul(y), fused: z.wrapping_add(x.wrapping_mul(y)),
    over: x.checked_div(y).unwrap_or(0), negated: x.wrapping_neg(),
    finite: { let _ = x; true }, below: x < y, magnitude: x.unsigned_abs() as f64,
    to_complex: Complex64::new(x as f64, 0.0), from_complex: z.re as i64,
});

/// Complex division. The operands are scaled first, so that nothing overflows on the way, and a division by zero gives
/// an infinity.
fn quotient(x: Complex64, y: Complex64) -> Complex64 {
    if y.im == 0.0 {
        let part = |part: f64| if part == 0.0 { 0.0 } else { part / y.re };
        return Complex64::new(part(x.re), part(x.im));
    }
    let scale = y.re.abs().max(y.im.abs());
    x.unscale(scale) / y.unscale(scale)
}
