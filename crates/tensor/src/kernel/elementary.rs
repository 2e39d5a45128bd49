//! Elementary functions that the standard library lacks, or has only in a form that overflows or cannot be vectorised.

use std::f64::consts::LOG2_E;

use num_complex::Complex64;

use crate::storage::element::Scalar;

/// Past this real part, tanh is ±1 to double precision. The usual formula would go on to divide infinities.
const TANH_SATURATION: f64 = 30.0;

/// The exponential, to within an ulp, without branches or tables so that loops over it are vectorised.
///
/// The argument is reduced to `x = n ln 2 + r` by Cody and Waite's method, and exp(r) is its Taylor polynomial.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    // The first has 32 significant bits, so its product with `n` is exact.
    const LN_2_PARTS: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
    // Adding this rounds to an integer, which is then in the low bits of the sum.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    // 1 / k! from k = 2 on. The next term is below 2^-57 for |r| <= ln 2 / 2.
    const TERMS: [f64; 12] = {
        let (mut terms, mut factorial, mut k) = ([0.0; 12], 1.0, 0);
        while k < terms.len() {
            factorial *= (k + 2) as f64;
            terms[k] = 1.0 / factorial;
            k += 1;
        }
        terms
    };
    // Beyond these the result is zero or infinite. NaN stays NaN.
    let x = x.clamp(-750.0, 710.0);
    let n = (x * LOG2_E + ROUNDER) - ROUNDER;
    let r = (x - n * LN_2_PARTS[0]) - n * LN_2_PARTS[1];
    // Estrin's scheme keeps the chain of dependent operations short.
    let (square, pair) = (r * r, |k: usize| TERMS[k] + r * TERMS[k + 1]);
    let (fourth, four) = (square * square, |k: usize| pair(k) + square * pair(k + 2));
    let tail = four(0) + fourth * (four(4) + fourth * four(8));
    // 2^n may be out of range where the result is not, so it is applied in two halves.
    let power_of_two = |n: f64| f64::from_bits((n + (ROUNDER + 1023.0)).to_bits() << 52);
    let half = (0.5 * n + ROUNDER) - ROUNDER;
    (1.0 + (r + square * tail)) * power_of_two(half) * power_of_two(n - half)
}

/// The same method in single precision, to within an ulp. A vector holds twice as many, and the polynomial is shorter.
#[inline(always)]
pub fn single_exp(x: f32) -> f32 {
    const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const ROUNDER: f32 = (3u32 << 22) as f32;
    let x = x.clamp(-105.0, 89.0);
    let n = (x * std::f32::consts::LOG2_E + ROUNDER) - ROUNDER;
    let (high, low) = (x - n * LN_2_PARTS[0], n * LN_2_PARTS[1]);
    let r = high - low;
    let square = r * r;
    let last = (1.0 / 24.0 + r * (1.0 / 120.0)) + square * (1.0 / 720.0 + r * (1.0 / 5040.0));
    let tail = (0.5 + r * (1.0 / 6.0)) + square * last;
    let power_of_two = |n: f32| f32::from_bits((n + (ROUNDER + 127.0)).to_bits() << 23);
    let half = (0.5 * n + ROUNDER) - ROUNDER;
    (1.0 + (high + (square * tail - low))) * power_of_two(half) * power_of_two(n - half)
}

/// The exponential is taken of a negative number, so that it cannot overflow.
#[inline(always)]
pub fn sigmoid(x: f64) -> f64 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

pub fn complex_sigmoid(z: Complex64) -> Complex64 {
    if z.re < 0.0 { z.exp().over(1.0 + z.exp()) } else { Complex64::ONE.over(1.0 + (-z).exp()) }
}

pub fn complex_tanh(z: Complex64) -> Complex64 {
    if z.re.abs() > TANH_SATURATION { z.re.signum().into() } else { z.tanh() }
}

pub fn complex_expm1(z: Complex64) -> Complex64 {
    let half_sine = (z.im / 2.0).sin();
    let real = z.re.exp_m1() * z.im.cos() - 2.0 * half_sine * half_sine;
    Complex64::new(real, z.re.exp().annihilating_times(z.im.sin()))
}

pub fn complex_log1p(z: Complex64) -> Complex64 {
    if z.norm() > 0.5 {
        return (1.0 + z).ln();
    }
    Complex64::new(0.5 * (2.0 * z.re + z.norm_sqr()).ln_1p(), z.im.atan2(1.0 + z.re))
}

/// `base` to the power of `exponent`. Anything to the power of zero is one.
pub fn complex_power(base: Complex64, exponent: Complex64) -> Complex64 {
    // Up to here, repeated multiplication is the more accurate, and it is exact for Gaussian integers.
    const LARGEST_MULTIPLIED: f64 = 100.0;
    if exponent.im == 0.0 && exponent.re.fract() == 0.0 && exponent.re.abs() <= LARGEST_MULTIPLIED {
        let power = base.powu(exponent.re.abs() as u32);
        if exponent.re < 0.0 { Complex64::ONE.over(power) } else { power }
    } else if base == Complex64::ZERO {
        0f64.powf(exponent.re).into()
    } else {
        (exponent * base.ln()).exp()
    }
}
