// One pass of a stable radix sort, on up to eight bits of the keys. `T` is an integer as wide as an entry's payload.

constexpr int WARPS = 16, ITEMS = 8, TILE = 32 * WARPS * ITEMS, DIGITS = 256;

// Each warp takes consecutive slots.
INLINE u32 slot_of(int k) { return blockIdx.x * TILE + threadIdx.x / 32 * 32 * ITEMS + 32 * k + LANE; }

// Without `keys`, they are packed from the `chosen` entries, or from all. Slots past the end get the largest key, and so
// stay last.
INLINE void load_tile(const Key& key, const u64* keys, const u32* chosen, u32 count, u64 (&own)[ITEMS]) {
    if (keys) {
        UNROLLED(k, ITEMS) if (slot_of(k) < count) own[k] = __ldg(keys + slot_of(k));
    } else {
        u32 entry[ITEMS];
        UNROLLED(k, ITEMS) entry[k] = min(slot_of(k), count - 1);
        if (chosen) UNROLLED(k, ITEMS) entry[k] = chosen[entry[k]];
        load_keys<false>(key, entry, own);
    }
    UNROLLED(k, ITEMS) if (slot_of(k) >= count) own[k] = ~0ull;
}

// Counts by digit and then by tile, so that their running sum is where each tile's share of a digit goes.
KERNEL __launch_bounds__(32 * WARPS)
count_digits(CONSTANT Key key, const u64* keys, const u32* chosen, u64 count, u64 shift, u64 digits, u32* counts) {
    __shared__ u32 of_digit[DIGITS];
    u64 own[ITEMS];
    if (threadIdx.x < DIGITS) of_digit[threadIdx.x] = 0;
    load_tile(key, keys, chosen, count, own);
    __syncthreads();
    UNROLLED(k, ITEMS) if (slot_of(k) < count) atomicAdd(of_digit + (own[k] >> shift & (digits - 1)), 1);
    __syncthreads();
    if (threadIdx.x < digits) counts[threadIdx.x * gridDim.x + blockIdx.x] = of_digit[threadIdx.x];
}

// Sorts a tile by its digit in shared memory, and writes each digit's entries to their place in `starts`. Lanes find
// those with the same digit by one ballot for each bit. If `carried` is null, the payload is the entry's position.
KERNEL __launch_bounds__(32 * WARPS, 2)
move_by_digit(CONSTANT Key key, const u64* keys, const u32* chosen, const T* carried, u64 count, u64 shift, u64 digits,
              const u32* starts, u64* moved_keys, T* moved) {
    __shared__ u64 tile[TILE];
    __shared__ unsigned short ahead[WARPS][DIGITS];
    __shared__ u32 to_global[DIGITS];
    u32 slot[ITEMS], warp = threadIdx.x / 32, mask = digits - 1;
    u64 own[ITEMS];
    u32 start = threadIdx.x < digits ? starts[threadIdx.x * gridDim.x + blockIdx.x] : 0;
    load_tile(key, keys, chosen, count, own);
    UNROLLED(k, DIGITS / 32) ahead[warp][32 * k + LANE] = 0;
    __syncwarp();
    UNROLLED(k, ITEMS) {
        u32 digit = own[k] >> shift & mask, peers = WARP;
        UNROLLED(bit, 8) {
            bool is_set = digit >> bit & 1;
            peers &= __ballot_sync(WARP, is_set) ^ (is_set ? 0 : WARP);
        }
        slot[k] = ahead[warp][digit] + __popc(peers & lanes_below());
        __syncwarp();
        if (peers >> LANE == 1) ahead[warp][digit] = slot[k] + 1;
        __syncwarp();
    }
    __syncthreads();
    u32 of_digit = 0, total;
    if (threadIdx.x < digits) UNROLLED(w, WARPS) of_digit += ahead[w][threadIdx.x];
    u32 before = block_exclusive_sum(of_digit, total);
    if (threadIdx.x < digits) {
        to_global[threadIdx.x] = start - before;
        UNROLLED(w, WARPS) {
            u32 of_warp = ahead[w][threadIdx.x];
            ahead[w][threadIdx.x] = before;
            before += of_warp;
        }
    }
    __syncthreads();
    UNROLLED(k, ITEMS) tile[slot[k] += ahead[warp][own[k] >> shift & mask]] = own[k];
    T load[ITEMS];
    UNROLLED(k, ITEMS) load[k] = carried && slot_of(k) < count ? carried[slot_of(k)] : slot_of(k);
    __syncthreads();
    // Writing from the sorted tile keeps each digit's share in one piece.
    u32 target[ITEMS], filled = count - blockIdx.x * TILE;
    UNROLLED(k, ITEMS) {
        u32 at = k * 32 * WARPS + threadIdx.x;
        target[k] = at < filled ? to_global[tile[at] >> shift & mask] + at : NONE;
        if (target[k] != NONE) moved_keys[target[k]] = tile[at];
    }
    __syncthreads();
    T* loads = (T*)tile;
    UNROLLED(k, ITEMS) loads[slot[k]] = load[k];
    __syncthreads();
    UNROLLED(k, ITEMS) if (target[k] != NONE) moved[target[k]] = loads[k * 32 * WARPS + threadIdx.x];
}
