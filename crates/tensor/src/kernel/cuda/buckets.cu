// Sorts the entries within buckets, and marks the first of each key. `T` is an integer as wide as an entry's payload.

constexpr int WARPS = THREADS / 32;
// A warp sorts this many entries at a time, or one bucket of up to twice as many.
constexpr u32 BATCH = 32 * 8;
static_assert(2 * BATCH == LONGEST_BUCKET);

// Sorts `len` entries from `begin` on. A word is a key minus `least`, followed by `tie_bits` that keep the sort stable.
// With `keys`, each bucket is already in the order of positions, and `carried` is any payload. Without, `carried` holds
// the positions, in any order.
template <int ITEMS>
INLINE void sort_batch(const Key& key, u64 least, u32 tie_bits, u32 begin, u32 len, u64* keys, T* carried, u32* heads,
                       u64* sorted) {
    u32 tie[ITEMS];
    u64 word[ITEMS];
    carried += begin;
    if (keys) {
        keys += begin;
        UNROLLED(k, ITEMS) tie[k] = 32 * k + LANE, word[k] = tie[k] < len ? keys[tie[k]] : 0;
    } else {
        UNROLLED(k, ITEMS) tie[k] = carried[min(32 * k + LANE, len - 1)];
        load_keys<false>(key, tie, word);
    }
    UNROLLED(k, ITEMS) word[k] = 32 * k + LANE < len ? (word[k] - least) << tie_bits | tie[k] : PADDING;
    sort_in_warp(word);
    // One word of padding after each lane's words avoids bank conflicts.
    auto at = [&](u32 slot) { return sorted[slot + slot / ITEMS]; };
    __syncwarp();
    UNROLLED(k, ITEMS) sorted[LANE * (ITEMS + 1) + k] = word[k];
    __syncwarp();
    T moved[ITEMS];
    u32 own_bits = 0, tie_mask = (1ull << tie_bits) - 1;
    UNROLLED(k, ITEMS) {
        u32 slot = 32 * k + LANE;
        word[k] = at(slot), moved[k] = (u32)word[k] & tie_mask;
        if (keys) moved[k] = carried[moved[k]];
        u32 bits = __ballot_sync(WARP, slot < len && (slot == 0 || (word[k] ^ at(slot - 1)) > tie_mask));
        if (LANE == k) own_bits = bits;
    }
    __syncwarp();
    UNROLLED(k, ITEMS) if (32 * k + LANE < len) {
        carried[32 * k + LANE] = moved[k];
        if (keys) keys[32 * k + LANE] = (word[k] >> tie_bits) + least;
    }
    u32 earlier = __shfl_up_sync(WARP, own_bits, 1), aligned = __funnelshift_l(LANE ? earlier : 0, own_bits, begin);
    if (aligned) atomicOr(heads + begin / 32 + LANE, aligned);
}

// Each warp sorts the buckets from one entry of `first_bucket` to the next, several at a time. A bucket that is too
// long is skipped, and reported in `has_long`.
KERNEL __launch_bounds__(THREADS, 3)
sort_buckets(CONSTANT Key key, u64 low, u64 tie_bits, const u32* __restrict__ starts, u64 warps,
             const u32* __restrict__ first_bucket, u64* keys, T* carried, u32* heads, u32* has_long) {
    __shared__ u64 sorted[WARPS][LONGEST_BUCKET + 32];
    if (THREAD / 32 >= warps) return;
    u32 bucket = first_bucket[THREAD / 32], last = first_bucket[THREAD / 32 + 1], begin = starts[bucket];
    u32 most_buckets = 1 << min(62 - low - tie_bits, 5ull);
    while (bucket < last) {
        u32 end = starts[min(bucket + 1 + LANE, last)];
        u32 taken = max(1, __popc(__ballot_sync(WARP, end - begin <= BATCH && LANE < most_buckets)));
        u32 len = __shfl_sync(WARP, end, taken - 1) - begin;
        u64 least = (u64)bucket << low, *own = sorted[threadIdx.x / 32];
        if (len > LONGEST_BUCKET) *has_long = 1;
        else if (len > BATCH) sort_batch<16>(key, least, tie_bits, begin, len, keys, carried, heads, own);
        else if (len > 0) sort_batch<8>(key, least, tie_bits, begin, len, keys, carried, heads, own);
        begin += len;
        bucket = len > 0 ? bucket + taken : max(bucket + taken, lower_bound(starts, bucket, last + 1, begin + 1) - 1);
    }
}

// Puts the sorted entries of the long buckets in their places, with their values if those are what is carried.
KERNEL place_long(u64 count, const u64* long_keys, const u32* long_order, u64 low, const u32* starts, const T* values,
                  u64* keys, T* carried, u32* heads) {
    EACH(at, count) {
        u64 own = long_keys[at];
        u32 slot = starts[own >> low] + at - lower_bound(long_keys, 0, at, own >> low << low);
        carried[slot] = values ? values[long_order[at]] : long_order[at];
        if (keys) keys[slot] = own;
        if (at == 0 || long_keys[at - 1] != own) atomicOr(heads + slot / 32, 1u << slot % 32);
    }
}
