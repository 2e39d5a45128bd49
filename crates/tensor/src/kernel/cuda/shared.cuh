// What all the tensor kernels share: accurate sums, scans, bitmaps and strided loops. Lists have fewer than 2^31
// entries.

// Marks a position or a column that is absent.
constexpr u32 NONE = ~0u;
// The threads of a block, as `THREADS` in Rust.
constexpr int THREADS = 256;

// The mask of the warp's lanes below this one.
INLINE u32 lanes_below() { return (1u << LANE) - 1; }

// The product under the rule that zero annihilates infinities and NaN.
template <class Real> INLINE Real times(Real a, Real b) { return a == 0 || b == 0 ? Real(0) : a * b; }

// The most terms of a running sum, as in `summation.rs`.
constexpr u32 RUN = 128;

// What rounding left out of `a + b` (Knuth's TwoSum), or zero if that sum is not finite.
template <class Real> INLINE Real rounding_error(Real a, Real b) {
    Real sum = a + b, b_added = sum - a, error = (a - (sum - b_added)) + (b - b_added);
    return isfinite(error) ? error : Real(0);
}

// A running sum that carries its rounding error over to the next term.
template <class Real> struct Compensated {
    Real sum = 0, error = 0;
    INLINE void add(Real term) {
        term += error;
        error = rounding_error(sum, term);
        sum += term;
    }
};

// Adds a term to a sum that other threads add to. Its rounding error is added to `errors[at]`, unless that array is null.
template <class Real> INLINE void add_atomically(Real* sum, Real term, f64* errors, u64 at) {
    if (!errors) return (void)atomicAdd(sum, term);
    Real error = rounding_error(atomicAdd(sum, term), term);
    if (error != 0) atomicAdd(errors + at, (f64)error);
}

// The first position in begin..end whose value is not below `least`.
template <class Value> INLINE u32 lower_bound(const Value* sorted, u32 begin, u32 end, u64 least) {
    while (begin < end) {
        u32 middle = (begin + end) / 2;
        if (sorted[middle] < least) begin = middle + 1; else end = middle;
    }
    return begin;
}

// The sum over this lane and those below it (Hillis and Steele's scan).
INLINE u32 warp_inclusive_sum(u32 value) {
    UNROLLED(step, 5) {
        u32 other = __shfl_up_sync(WARP, value, 1 << step);
        if (LANE >= 1 << step) value += other;
    }
    return value;
}

// The sum over the block's earlier threads. All threads must call it.
INLINE u32 block_exclusive_sum(u32 value, u32& total) {
    __shared__ u32 of_warp[32];
    u32 within = warp_inclusive_sum(value), warp = threadIdx.x / 32;
    __syncthreads();
    if (LANE == 31) of_warp[warp] = within;
    __syncthreads();
    u32 own = LANE < blockDim.x / 32 ? of_warp[LANE] : 0, across = warp_inclusive_sum(own);
    total = __shfl_sync(WARP, across, 31);
    return __shfl_sync(WARP, across - own, warp) + within - value;
}

// The sum over a team: a group of neighbouring lanes, whose size is a power of two.
template <class Value> INLINE Value team_sum(Value value, u32 lanes) {
    u32 team = WARP >> (32 - lanes) << (LANE & -lanes);
    for (u32 distance = lanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(team, value, distance);
    return value;
}

// A bitmap with the count of set bits before each word, so that `rank` counts those before any position in constant
// time.
struct Marks {
    const u32 *bits, *before;
    INLINE bool has(u64 at) const { return __ldg(bits + at / 32) >> at % 32 & 1; }
    INLINE u32 rank(u64 at) const {
        return __ldg(before + at / 32) + __popc(__ldg(bits + at / 32) & ((1u << at % 32) - 1));
    }
};

// Sets the bit of each position that passes the test. It writes all `count / 32 + 1` words.
template <class Test> INLINE void mark_where(u64 count, u32* bits, Test test) {
    EACH(at, (count / 32 + 1) * 32) {
        u32 word = __ballot_sync(WARP, at < count && test(at));
        if (LANE == 0) bits[at / 32] = word;
    }
}

// Nested loops over `N` strided arrays, the fastest first. `add_offsets` turns a flat position into an offset in each.
template <int N, int MOST> struct Axes {
    u64 volume, count;
    struct { u64 len, reciprocal, stride[N]; } axis[MOST];

    INLINE void add_offsets(u64 point, u64 (&offsets)[N]) const {
        for (u32 m = 0; m < count; m++) {
            u64 len = axis[m].len, rest = 0;
            if (m + 1 < count) rest = point >> 32 ? point / len : __umul64hi((u32)point, axis[m].reciprocal);
            UNROLLED(n, N) offsets[n] += (point - rest * len) * axis[m].stride[n];
            point = rest;
        }
    }
};
