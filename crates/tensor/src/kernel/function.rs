//! The functions of the tensor language, and the kernel that applies one to every element of a tensor.
//!
//! Each is defined once for real, integer and complex values. Single precision is computed in double and rounded.

use goalc_base::Result;
use num_complex::Complex64;

use super::Context;
use crate::storage::element::{Scalar, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::Dense;
use crate::storage::tensor::Storage;
use crate::{DType, Tensor};

/// Past this real part, tanh is ±1 to double precision. The usual formula would go on to divide infinities.
const TANH_SATURATION: f64 = 30.0;

/// A function that applies to every element of a tensor, stored or not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Function {
    /// The magnitude.
    Abs,
    /// The square root.
    Sqrt,
    /// One over the square root.
    Rsqrt,
    /// The exponential.
    Exp,
    /// The natural logarithm.
    Log,
    /// The hyperbolic tangent.
    Tanh,
    /// Zero where the real part is negative, and otherwise the value.
    Relu,
    /// One where the value is not zero.
    Nonzero,
    /// The complex conjugate.
    Conj,
    /// The real part.
    Real,
    /// The imaginary part.
    Imag,
    /// The logistic function, 1 / (1 + exp(-x)).
    Sigmoid,
}

impl Function {
    #[doc(hidden)]
    pub const ALL: [(&str, Self); 12] = [
        ("abs", Self::Abs),
        ("sqrt", Self::Sqrt),
        ("rsqrt", Self::Rsqrt),
        ("exp", Self::Exp),
        ("log", Self::Log),
        ("tanh", Self::Tanh),
        ("relu", Self::Relu),
        ("nonzero", Self::Nonzero),
        ("conj", Self::Conj),
        ("real", Self::Real),
        ("imag", Self::Imag),
        ("sigmoid", Self::Sigmoid),
    ];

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

    /// The type of its results.
    #[doc(hidden)]
    pub fn result_type(self, argument: DType) -> DType {
        match (self, argument) {
            (Self::Abs | Self::Real | Self::Imag, DType::C64) => DType::F32,
            (Self::Abs | Self::Real | Self::Imag, DType::C128) => DType::F64,
            (Self::Sqrt | Self::Rsqrt | Self::Exp | Self::Log | Self::Tanh | Self::Sigmoid, _) => argument.inexact(),
            _ => argument,
        }
    }

    #[inline(always)]
    fn of_real(self, x: f64) -> f64 {
        // Adding zero turns a negative zero positive, as an absent entry is.
        let x = x + 0.0;
        match self {
            Self::Abs => x.abs(),
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => 1.0 / x.sqrt(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Tanh => x.tanh(),
            Self::Relu => {
                if x < 0.0 {
                    0.0
                } else {
                    x
                }
            }
            Self::Nonzero => f64::from(x != 0.0),
            Self::Conj | Self::Real => x,
            Self::Imag => 0.0,
            // The exponential is taken of a negative number, so that it cannot overflow.
            Self::Sigmoid => {
                let small = (-x.abs()).exp();
                (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
            }
        }
    }

    fn of_integer(self, x: i64) -> i64 {
        match self {
            Self::Abs => x.wrapping_abs(),
            Self::Relu => x.max(0),
            Self::Conj | Self::Real => x,
            _ => self.of_real(x as f64) as i64,
        }
    }

    fn of_complex(self, z: Complex64) -> Complex64 {
        let z = z + Complex64::ZERO;
        match self {
            Self::Abs => z.norm().into(),
            Self::Sqrt => z.sqrt(),
            Self::Rsqrt => Complex64::ONE.over(z.sqrt()),
            Self::Exp => z.exp(),
            Self::Log => z.ln(),
            Self::Tanh => {
                if z.re.abs() > TANH_SATURATION {
                    z.re.signum().into()
                } else {
                    z.tanh()
                }
            }
            Self::Relu => {
                if z.re < 0.0 {
                    Complex64::ZERO
                } else {
                    z
                }
            }
            Self::Nonzero => f64::from(z != Complex64::ZERO).into(),
            Self::Conj => z.conj(),
            Self::Real => z.re.into(),
            Self::Imag => z.im.into(),
            Self::Sigmoid if z.re < 0.0 => z.exp().over(1.0 + z.exp()),
            Self::Sigmoid => Complex64::ONE.over(1.0 + (-z).exp()),
        }
    }
}

impl Context {
    /// Applies a function to every element. The result is dense unless the function keeps zero.
    pub fn apply(&self, function: Function, tensor: &Tensor) -> Result<Tensor> {
        let dtype = function.result_type(tensor.dtype());
        let mut tensor = tensor.cast(tensor.dtype().promote(dtype))?;
        if let Storage::Tiled(tiled) = tensor.storage() {
            tensor = Tensor::tiled(self.tiles_for(function, tiled)?);
        } else if !function.keeps_zero() {
            tensor = Tensor::new(tensor.shape().to_vec(), Storage::Dense(tensor.dense_within(self.limit)?));
        }
        match tensor.dtype() {
            DType::I64 => map(&tensor, |x: i64| function.of_integer(x)),
            DType::F32 => map(&tensor, |x: f32| function.of_real(x.into()) as f32),
            DType::F64 => map(&tensor, |x: f64| function.of_real(x)),
            complex => {
                with_type!(complex, T => map(&tensor, |z: T| T::from_complex(function.of_complex(z.to_complex()))))?
                    .cast(dtype)
            }
        }
    }

    /// Applies a function to the entries that are not zero, and leaves the rest zero.
    #[doc(hidden)]
    pub fn apply_to_nonzeros(&self, function: Function, tensor: &Tensor) -> Result<Tensor> {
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
