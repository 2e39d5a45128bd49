// Sorts words in the registers of one warp.

// Words have 62 bits, so they compare as doubles as they do as integers. The double-precision unit is otherwise idle,
// and is fast on data-centre GPUs.
constexpr u64 PADDING = 1ull << 62;
INLINE bool is_below(u64 a, u64 b) {
#if __CUDA_ARCH__ % 100 == 0 && __CUDA_ARCH__ <= 1000
    return __longlong_as_double(a) < __longlong_as_double(b);
#else
    return a < b;
#endif
}

// Batcher's bitonic sorting network. Each lane ends up with consecutive words, which keeps most exchanges within lanes.
template <int ITEMS> INLINE void sort_in_warp(u64 (&word)[ITEMS]) {
    _Pragma("unroll") for (int merged = 2; merged <= 32 * ITEMS; merged *= 2) {
        _Pragma("unroll") for (int distance = merged / 2; distance > 0; distance /= 2) {
            // The first step of a merge pairs mirror images, so that all steps sort upwards.
            int partner = distance == merged / 2 ? merged - 1 : distance;
            u64 other[ITEMS];
            if (distance >= ITEMS) {
                bool keeps_least = !(LANE & distance / ITEMS);
                UNROLLED(k, ITEMS) other[k] = __shfl_xor_sync(WARP, word[k ^ partner % ITEMS], partner / ITEMS);
                UNROLLED(k, ITEMS) if (is_below(other[k], word[k]) == keeps_least) word[k] = other[k];
            } else {
                UNROLLED(k, ITEMS) if (!(k & distance)) {
                    u64 a = word[k], b = word[k ^ partner];
                    bool swaps = is_below(b, a);
                    word[k] = swaps ? b : a, word[k ^ partner] = swaps ? a : b;
                }
            }
        }
    }
}
