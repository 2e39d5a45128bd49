// What all the tensor kernels share: scans, searches and bitmaps. Lists have fewer than 2^31 entries.

// Marks a position or a column that is absent.
constexpr u32 NONE = ~0u;
// The threads of a block, as `THREADS` in Rust.
constexpr int THREADS = 256;

// The mask of the warp's lanes below this one.
INLINE u32 lanes_below() { return (1u << LANE) - 1; }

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
