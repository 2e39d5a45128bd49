// The steps of formulas, as `function.rs` and `sweep/formula.rs` define them. `source.rs` writes the calls.

// A function of a real `x`. Adding zero turns a negative zero positive, as an absent entry is.
#define FUNCTION(name, value) \
    template <class Real> INLINE Real of_##name(Real x) { return x += Real(0), value; }
// The same for a function that integers stay integers under.
#define EXACT_FUNCTION(name, value, of_integer) \
    FUNCTION(name, value) INLINE i64 of_##name(i64 x) { return of_integer; }
#define COMPLEX_FUNCTION(name, ...) \
    template <class Real> INLINE Complex<Real> of_##name(Complex<Real> z) { return z = z + Real(0), Complex<Real>(__VA_ARGS__); }

EXACT_FUNCTION(abs, fabs(x), x < 0 ? -(u64)x : x)
EXACT_FUNCTION(floor, floor(x), x)
EXACT_FUNCTION(ceil, ceil(x), x)
EXACT_FUNCTION(trunc, trunc(x), x)
EXACT_FUNCTION(round, rint(x), x)
FUNCTION(relu, x < 0 ? 0 : x)
FUNCTION(nonzero, x != 0)
FUNCTION(conj, x)
FUNCTION(real, x)
FUNCTION(imag, Real(0))
FUNCTION(sign, x > 0 ? 1 : x < 0 ? -1 : x)
FUNCTION(isnan, is_nan(x))
FUNCTION(isinf, !is_finite(x) && !is_nan(x))
FUNCTION(rsqrt, 1 / sqrt(x))
FUNCTION(sigmoid, (x < 0 ? exp(x) : 1) / (1 + exp(-fabs(x))))
FUNCTION(sqrt, sqrt(x))
FUNCTION(exp, exp(x))
FUNCTION(expm1, expm1(x))
FUNCTION(log, log(x))
FUNCTION(log1p, log1p(x))
FUNCTION(log2, log2(x))
FUNCTION(log10, log10(x))
FUNCTION(sin, sin(x))
FUNCTION(cos, cos(x))
FUNCTION(tan, tan(x))
FUNCTION(asin, asin(x))
FUNCTION(acos, acos(x))
FUNCTION(atan, atan(x))
FUNCTION(sinh, sinh(x))
FUNCTION(cosh, cosh(x))
FUNCTION(tanh, tanh(x))
FUNCTION(asinh, asinh(x))
FUNCTION(acosh, acosh(x))
FUNCTION(atanh, atanh(x))
FUNCTION(erf, erf(x))

// As `COMPLEX_FUNCTIONS` in `source.rs`.
COMPLEX_FUNCTION(abs, magnitude(z))
COMPLEX_FUNCTION(relu, z.re < 0 ? Real(0) : z)
COMPLEX_FUNCTION(nonzero, z != Real(0))
COMPLEX_FUNCTION(conj, z.re, -z.im)
COMPLEX_FUNCTION(real, z.re)
COMPLEX_FUNCTION(imag, z.im)
COMPLEX_FUNCTION(isnan, is_nan(z))
COMPLEX_FUNCTION(isinf, isinf(z.re) || isinf(z.im))

template <class Real> INLINE Real quotient(Real x, Real y) { return x / y; }
INLINE i64 quotient(i64 x, i64 y) { return y == 0 ? 0 : x / y; }
// Scaling keeps the divisor's squared magnitude within range.
template <class Real> INLINE Complex<Real> quotient(Complex<Real> x, Complex<Real> y) {
    if (y.im == 0) return {x.re == 0 ? 0 : x.re / y.re, x.im == 0 ? 0 : x.im / y.re};
    f64 scale = fmax(fabs((f64)y.re), fabs((f64)y.im)), re = y.re / scale, im = y.im / scale, squared = re * re + im * im;
    c128 product = c128(x.re / scale, x.im / scale) * c128(re, -im);
    return {Real(product.re / squared), Real(product.im / squared)};
}

// Zero over anything is zero.
template <class Number> INLINE Number over(Number x, Number y) {
    return x == Number(0) ? Number(0) : quotient(x, y + Number(0));
}

// Complex values have no order.
template <class Real> INLINE bool is_below(Real x, Real y) { return x < y; }
template <class Real> INLINE bool is_below(Complex<Real>, Complex<Real>) { return false; }

// These two give NaN if either value is.
template <class Number> INLINE Number maximum(Number x, Number y) { return is_below(x, y) || is_nan(y) ? y : x; }
template <class Number> INLINE Number minimum(Number x, Number y) { return is_below(y, x) || is_nan(y) ? y : x; }

// `RELATIONS` has a bit for each relation in which the comparison holds, as in `comparison.rs`.
template <u32 RELATIONS, class Number> INLINE Number compare(Number x, Number y) {
    return Number((RELATIONS & (is_below(x, y) ? 1 : x == y ? 2 : is_below(y, x) ? 4 : 8)) != 0);
}

template <class Real> INLINE Real power(Real x, Real y) { return y == 2 ? x * x : pow(x + 0.0, y + 0.0); }
INLINE i64 power(i64 x, i64 y) {
    u64 result = 1;
    for (int bit = 62; bit >= 0; bit--) result *= result * (y >> bit & 1 ? x : 1);
    return result;
}

template <class Real> INLINE Real remainder_towards_zero(Real x, Real y) { return fmod(x + Real(0), y); }
INLINE i64 remainder_towards_zero(i64 x, i64 y) { return y == 0 || y == -1 ? 0 : x % y; }
template <class Real> INLINE Real mod(Real x, Real y) {
    Real rest = remainder_towards_zero(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

template <class Real> INLINE Real angle(Real y, Real x) { return atan2((f64)y + 0.0, (f64)x + 0.0); }
