// The five element types of tensors under one interface: `i64`, `f32`, `f64`, `c64` and `c128`.

template <class Real> struct alignas(2 * sizeof(Real)) Complex {
    Real re, im;
    Complex() = default;
    INLINE Complex(Real re, Real im = 0) : re(re), im(im) {}
    friend INLINE Complex operator+(Complex x, Complex y) { return {x.re + y.re, x.im + y.im}; }
    friend INLINE Complex operator-(Complex x, Complex y) { return {x.re - y.re, x.im - y.im}; }
    friend INLINE Complex operator*(Complex x, Complex y) { return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re}; }
    friend INLINE bool operator==(Complex x, Complex y) { return x.re == y.re && x.im == y.im; }
    friend INLINE bool operator!=(Complex x, Complex y) { return !(x == y); }
};
typedef Complex<f32> c64;
typedef Complex<f64> c128;

template <class Number> INLINE bool is_nan(Number x) { return x != x; }

template <class Real> INLINE bool is_finite(Real x) { return isfinite(x); }
template <class Real> INLINE bool is_finite(Complex<Real> z) { return isfinite(z.re) && isfinite(z.im); }
INLINE bool is_finite(i64) { return true; }

template <class Real> INLINE f64 magnitude(Real x) { return fabs((f64)x); }
template <class Real> INLINE f64 magnitude(Complex<Real> z) { return hypot((f64)z.re, (f64)z.im); }

// A conversion to a real type drops the imaginary part. One to integers rounds towards zero, and makes NaN zero.
template <class To> struct Convert {
    template <class From> static INLINE To of(From x) { return (To)0.5 == 0 && is_nan(x) ? 0 : (To)x; }
    template <class From> static INLINE To of(Complex<From> z) { return of(z.re); }
};
template <class To> struct Convert<Complex<To>> {
    template <class From> static INLINE Complex<To> of(From x) { return (To)x; }
    template <class From> static INLINE Complex<To> of(Complex<From> z) { return {(To)z.re, (To)z.im}; }
};

// The product under the rule that zero annihilates infinities and NaN.
template <class Number> INLINE Number times(Number x, Number y) {
    return x == Number(0) || y == Number(0) ? Number(0) : x * y;
}

// The most terms of a running sum, as in `summation.rs`.
constexpr u32 RUN = 128;

// What rounding left out of `x + y` (Knuth's TwoSum), or zero if that sum is not finite.
template <class Number> INLINE Number rounding_error(Number x, Number y) {
    Number sum = x + y, y_added = sum - x, error = (x - (sum - y_added)) + (y - y_added);
    return is_finite(error) ? error : Number(0);
}

// A running sum that carries its rounding error over to the next term.
template <class Number> struct Compensated {
    Number sum = Number(0), error = Number(0);
    INLINE void add(Number term) {
        term = term + error;
        error = rounding_error(sum, term);
        sum = sum + term;
    }
};

// The mask of this lane's team: a group of neighbouring lanes, whose size is a power of two.
INLINE u32 team_mask(u32 lanes) { return WARP >> (32 - lanes) << (LANE & -lanes); }

// The value of the lane whose number differs from this one's in the bits of `distance`.
template <class Value> INLINE Value exchanged(u32 team, Value value, u32 distance) {
    return __shfl_xor_sync(team, value, distance);
}
template <class Real> INLINE Complex<Real> exchanged(u32 team, Complex<Real> z, u32 distance) {
    return {exchanged(team, z.re, distance), exchanged(team, z.im, distance)};
}

template <class Value> INLINE Value team_sum(Value value, u32 lanes) {
    u32 team = team_mask(lanes);
    for (u32 distance = lanes / 2; distance > 0; distance /= 2) value = value + exchanged(team, value, distance);
    return value;
}
