// The built-in reductions of schedules.

template <class Real> struct Complex {
    Real re, im;
    INLINE Complex operator+(Complex other) const { return {re + other.re, im + other.im}; }
    INLINE Complex operator*(Complex other) const {
        return {re * other.re - im * other.im, re * other.im + im * other.re};
    }
};
typedef Complex<f32> c64;
typedef Complex<f64> c128;

// Numbers of 16 bits are combined as f32, and rounded to the nearest. CUDA's own types would need its headers.
struct f16 {
    unsigned short bits;
    INLINE f32 widened() const {
        f32 value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
    static INLINE f16 nearest(f32 value) {
        f16 result;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
        return result;
    }
};

struct bf16 {
    unsigned short bits;
    INLINE f32 widened() const { return __uint_as_float((u32)bits << 16); }
    static INLINE bf16 nearest(f32 value) {
        u32 wide = __float_as_uint(value), ties_to_even = 0x7fff + (wide >> 16 & 1);
        return {(unsigned short)(isnan(value) ? 0x7fc0 : (wide + ties_to_even) >> 16)};
    }
};

// As in `streams.rs`.
enum { SUM, PROD, MIN, MAX, AND, OR, XOR, COPY };

template <class Integer> INLINE Integer combine(u32 op, Integer a, Integer b) {
    switch (op) {
        case SUM: return (u64)a + (u64)b;
        case PROD: return (u64)a * (u64)b;
        case MIN: return a < b ? a : b;
        case MAX: return a < b ? b : a;
        case AND: return a & b;
        case OR: return a | b;
        default: return a ^ b;
    }
}

template <class Real> INLINE Real combine_reals(u32 op, Real a, Real b) {
    if (op == PROD) return a * b;
    if (op == SUM || isnan(a) || isnan(b)) return a + b;
    bool is_below = a < b || (a == b && signbit(a));
    return is_below == (op == MIN) ? a : b;
}

template <class Half> INLINE Half combine_halves(u32 op, Half a, Half b) {
    return Half::nearest(combine_reals(op, a.widened(), b.widened()));
}

template <> INLINE f16 combine(u32 op, f16 a, f16 b) { return combine_halves(op, a, b); }
template <> INLINE bf16 combine(u32 op, bf16 a, bf16 b) { return combine_halves(op, a, b); }
template <> INLINE f32 combine(u32 op, f32 a, f32 b) { return combine_reals(op, a, b); }
template <> INLINE f64 combine(u32 op, f64 a, f64 b) { return combine_reals(op, a, b); }
template <> INLINE c64 combine(u32 op, c64 a, c64 b) { return op == SUM ? a + b : a * b; }
template <> INLINE c128 combine(u32 op, c128 a, c128 b) { return op == SUM ? a + b : a * b; }

KERNEL reduce(u64 op, const T* left, const T* right, T* into, u64 count) {
    EACH(i, count) into[i] = combine(op, left[i], right[i]);
}

// Where element `i` of a region lies. Without a pattern, the region is contiguous. A pattern has the region's first
// position, the layout's start and its number of axes. For each axis, from the last, it then has the count and either 0
// and the stride, or 1 and the offsets.
INLINE u64 address(const u64* pattern, u64 i) {
    if (!pattern) return i;
    u64 position = pattern[0] + i, sum = pattern[1];
    const u64* axis = pattern + 3;
    for (u64 left = pattern[2]; left > 0; left--) {
        u64 count = axis[0], index = position % count;
        bool is_listed = axis[1];
        position /= count;
        sum += is_listed ? axis[2 + index] : index * axis[2];
        axis += is_listed ? 2 + count : 3;
    }
    return sum;
}

KERNEL reduce_strided(u64 op, const T* left, const u64* left_pattern, const T* right, const u64* right_pattern, T* into,
                      const u64* into_pattern, u64 count) {
    EACH(i, count) {
        T value = left[address(left_pattern, i)];
        into[address(into_pattern, i)] = op == COPY ? value : combine(op, value, right[address(right_pattern, i)]);
    }
}
