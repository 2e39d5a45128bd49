//! The functions of the tensor language, and the kernel that applies one to every element of a tensor.
//!
//! Each is one row of a table, which defines it for real and complex values. Single precision is computed in double and
//! rounded.

use goalc_base::{Error, Result};
use num_complex::Complex64;

use super::{Context, elementary};
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::Dense;
use crate::storage::simd;
use crate::storage::tensor::Storage;
use crate::{DType, Tensor};

/// The type of a function's results.
#[derive(Clone, Copy, PartialEq)]
enum Typed {
    /// That of the argument.
    Same,
    /// The same, but floats for integers.
    Inexact,
    /// The same, but real for complex values.
    Real,
}

/// A row is `Variant "name" Typed, value of a real x, value of a complex z`. Saved plans hold the variants' names.
macro_rules! functions {
    (|$x:ident, $z:ident| $($(#[$doc:meta])* $variant:ident $name:literal $typed:ident, $real:expr, $complex:expr;)*) => {
        /// A function that applies to every element of a tensor, stored or not.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum Function {
            $($(#[$doc])* $variant,)*
        }

        impl Function {
            #[doc(hidden)]
            pub const ALL: [(&str, Self); [$($name),*].len()] = [$(($name, Self::$variant)),*];

            fn typed(self) -> Typed {
                match self {
                    $(Self::$variant => Typed::$typed,)*
                }
            }

            #[inline(always)]
            fn of_real(self, $x: f64) -> f64 {
                // Adding zero turns a negative zero positive, as an absent entry is.
                let $x = $x + 0.0;
                match self {
                    $(Self::$variant => $real,)*
                }
            }

            fn of_complex(self, $z: Complex64) -> Complex64 {
                let $z = $z + Complex64::ZERO;
                match self {
                    $(Self::$variant => $complex.into(),)*
                }
            }
        }
    };
}

functions! { |x, z|
    /// The magnitude.
    Abs "abs" Real, x.abs(), z.norm();
    /// The square root.
    Sqrt "sqrt" Inexact, x.sqrt(), z.sqrt();
    /// One over the square root.
    Rsqrt "rsqrt" Inexact, 1.0 / x.sqrt(), Complex64::ONE.over(z.sqrt());
    /// The exponential.
    Exp "exp" Inexact, elementary::exp(x), z.exp();
    /// The natural logarithm.
    Log "log" Inexact, x.ln(), z.ln();
    /// The hyperbolic tangent.
    Tanh "tanh" Inexact, x.tanh(), elementary::complex_tanh(z);
    /// Zero where the real part is negative, and otherwise the value.
    Relu "relu" Same, if x < 0.0 { 0.0 } else { x }, if z.re < 0.0 { Complex64::ZERO } else { z };
    /// One where the value is not zero.
    Nonzero "nonzero" Same, f64::from(x != 0.0), f64::from(z != Complex64::ZERO);
    /// The complex conjugate.
    Conj "conj" Same, x, z.conj();
    /// The real part.
    Real "real" Real, x, z.re;
    /// The imaginary part.
    Imag "imag" Real, 0.0, z.im;
    /// The logistic function, 1 / (1 + exp(-x)).
    Sigmoid "sigmoid" Inexact, elementary::sigmoid(x), elementary::complex_sigmoid(z);
    /// The sine.
    Sin "sin" Inexact, x.sin(), z.sin();
    /// The cosine.
    Cos "cos" Inexact, x.cos(), z.cos();
    /// The tangent.
    Tan "tan" Inexact, x.tan(), -Complex64::I * elementary::complex_tanh(Complex64::I * z);
    /// The inverse of the sine.
    Asin "asin" Inexact, x.asin(), z.asin();
    /// The inverse of the cosine.
    Acos "acos" Inexact, x.acos(), z.acos();
    /// The inverse of the tangent.
    Atan "atan" Inexact, x.atan(), z.atan();
    /// The hyperbolic sine.
    Sinh "sinh" Inexact, x.sinh(), z.sinh();
    /// The hyperbolic cosine.
    Cosh "cosh" Inexact, x.cosh(), z.cosh();
    /// The inverse of the hyperbolic sine.
    Asinh "asinh" Inexact, libm::asinh(x), z.asinh();
    /// The inverse of the hyperbolic cosine.
    Acosh "acosh" Inexact, libm::acosh(x), z.acosh();
    /// The inverse of the hyperbolic tangent.
    Atanh "atanh" Inexact, libm::atanh(x), z.atanh();
    /// The error function, of real values only.
    Erf "erf" Inexact, libm::erf(x), f64::NAN;
    /// exp(x) - 1, accurate near zero.
    Expm1 "expm1" Inexact, x.exp_m1(), elementary::complex_expm1(z);
    /// log(1 + x), accurate near zero.
    Log1p "log1p" Inexact, x.ln_1p(), elementary::complex_log1p(z);
    /// The logarithm to base 2.
    Log2 "log2" Inexact, x.log2(), z.log2();
    /// The logarithm to base 10.
    Log10 "log10" Inexact, x.log10(), z.log10();
    /// The value over its magnitude, and zero for zero.
    Sign "sign" Same, if x == 0.0 { 0.0 } else { x.signum() }, z.annihilating_over(z.norm().into());
    /// Rounds down. This and the next three round each part of a complex value.
    Floor "floor" Same, x.floor(), Complex64::new(z.re.floor(), z.im.floor());
    /// Rounds up.
    Ceil "ceil" Same, x.ceil(), Complex64::new(z.re.ceil(), z.im.ceil());
    /// Rounds towards zero.
    Trunc "trunc" Same, x.trunc(), Complex64::new(z.re.trunc(), z.im.trunc());
    /// Rounds to the nearest integer, and halves to the even one.
    Round "round" Same, x.round_ties_even(), Complex64::new(z.re.round_ties_even(), z.im.round_ties_even());
    /// One where the value is NaN.
    IsNan "isnan" Real, f64::from(x.is_nan()), f64::from(z.is_nan());
    /// One where the value is infinite.
    IsInf "isinf" Real, f64::from(x.is_infinite()), f64::from(z.re.is_infinite() || z.im.is_infinite());
}

impl Function {
    /// The function that programs call by this name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|known| known.0 == name).map(|known| known.1)
    }

    /// Its name in programs.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    /// Whether it maps zero to zero, and so keeps a tensor sparse.
    #[doc(hidden)]
    pub fn keeps_zero(self) -> bool {
        self.of_real(0.0) == 0.0
    }

    /// Whether it maps whole ranges of values to zero, and so may make a tensor sparser.
    #[doc(hidden)]
    pub fn makes_zeros(self) -> bool {
        [-0.25, 0.25].into_iter().any(|x| self.of_real(x) == 0.0)
    }

    /// Whether it is defined for values of this type.
    #[doc(hidden)]
    pub fn takes(self, argument: DType) -> bool {
        self != Self::Erf || !argument.is_complex()
    }

    /// The type of its results.
    #[doc(hidden)]
    pub fn result_type(self, argument: DType) -> DType {
        match (self.typed(), argument) {
            (Typed::Real, DType::C64) => DType::F32,
            (Typed::Real, DType::C128) => DType::F64,
            (Typed::Inexact, _) => argument.inexact(),
            _ => argument,
        }
    }

    fn of_integer(self, x: i64) -> i64 {
        match self {
            Self::Abs => x.wrapping_abs(),
            Self::Relu => x.max(0),
            Self::Conj | Self::Real | Self::Floor | Self::Ceil | Self::Trunc | Self::Round => x,
            _ => self.of_real(x as f64) as i64,
        }
    }

    /// Maps some values. A real result of a complex value keeps the complex type.
    pub(super) fn map<T: Scalar>(self, from: &[T], to: &mut [T]) {
        #[inline(always)]
        fn each<T: Scalar>(from: &[T], to: &mut [T], function: impl Fn(T) -> T) {
            for (to, &from) in to.iter_mut().zip(from) {
                *to = function(from);
            }
        }
        let of_real = |function: Self, x: T| T::from_complex(function.of_real(x.to_complex().re).into());
        // A loop is vectorised only if it is compiled for one function.
        macro_rules! with_own_loops {
            ($($variant:ident)*) => {
                match self {
                    $(Self::$variant => simd::with_widest_arithmetic(#[inline(always)] |_| {
                        each(from, to, #[inline(always)] |x| T::from_complex(Self::$variant.of_real(x.to_complex().re).into()));
                    }),)*
                    _ => each(from, to, |x| of_real(self, x)),
                }
            };
        }
        match T::DTYPE {
            DType::I64 => each(from, to, |x| bytemuck::cast(self.of_integer(bytemuck::cast(x)))),
            DType::F32 if self == Self::Exp => simd::with_widest_arithmetic(
                #[inline(always)]
                |_| each::<f32>(bytemuck::cast_slice(from), bytemuck::cast_slice_mut(to), elementary::single_exp),
            ),
            DType::F32 | DType::F64 => with_own_loops!(Abs Sqrt Rsqrt Exp Relu Nonzero Sigmoid),
            DType::C64 | DType::C128 => each(from, to, |z| T::from_complex(self.of_complex(z.to_complex()))),
        }
    }
}

impl Context {
    /// Applies a function to every element. The result is dense unless the function keeps zero.
    pub fn apply(&self, function: Function, tensor: &Tensor) -> Result<Tensor> {
        if !function.takes(tensor.dtype()) {
            return Err(Error::rejected(format!("`{}` takes no complex values", function.name())));
        }
        #[cfg(feature = "cuda")]
        if let Some(result) =
            self.elementwise_on_device(super::cuda::Operation::Apply(function, super::Support::Everywhere), [tensor])
        {
            return result;
        }
        let dtype = function.result_type(tensor.dtype());
        let mut tensor = tensor.cast(tensor.dtype().promote(dtype))?;
        if let Storage::Tiled(tiled) = tensor.storage() {
            tensor = Tensor::tiled(self.tiles_for(function, tiled)?);
        } else if !function.keeps_zero() {
            tensor = Tensor::new(tensor.shape().to_vec(), Storage::Dense(tensor.dense_within(self.limit)?));
        }
        with_type!(tensor.dtype(), T => tensor.mapped::<T, T>(&|from, to| function.map(from, to)))?.cast(dtype)
    }

    /// Applies a function to the entries that are not zero, and leaves the rest zero.
    #[doc(hidden)]
    pub fn apply_to_nonzeros(&self, function: Function, tensor: &Tensor) -> Result<Tensor> {
        #[cfg(feature = "cuda")]
        if let Some(result) =
            self.elementwise_on_device(super::cuda::Operation::Apply(function, super::Support::Nonzeros), [tensor])
        {
            return result;
        }
        let entries = tensor.coordinates()?.pruned(0.0)?;
        let list = Dense { values: entries.values.clone(), offset: 0, strides: vec![1] };
        let mapped = self.apply(function, &Tensor::new(vec![entries.len() as u64], Storage::Dense(list)))?;
        Ok(Tensor::sparse(tensor.shape().to_vec(), Coordinates { values: mapped.dense()?.values, ..entries }))
    }
}

/// Maps the stored values one by one.
pub fn map<T: Scalar>(tensor: &Tensor, function: impl Fn(T) -> T + Sync) -> Result<Tensor> {
    tensor.mapped::<T, T>(&|from, to| to.iter_mut().zip(from).for_each(|(to, &from)| *to = function(from)))
}
