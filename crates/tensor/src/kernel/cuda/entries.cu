// Adds the values of entries that have equal coordinates.

constexpr int ITEMS = 8, TILE = ITEMS * THREADS;

// Kept out of line, so that the usual short sums do not pay for its registers.
__device__ __noinline__ T long_sum(const T* terms, u32 count) {
    Compensated<T> total;
    _Pragma("unroll 1") for (u32 at = 0; at < count; at++) total.add(terms[at]);
    return total.sum;
}

// A segmented reduction: adds each group's values, which are sorted already if there is no `order`. A tile's part of a
// group that began in an earlier tile goes to `carries`.
KERNEL __launch_bounds__(THREADS)
sum_groups(Marks heads, u64 count, const u32* __restrict__ order, const T* __restrict__ values, T* sums, T* carries) {
    __shared__ T tile[TILE];
    __shared__ u32 bits[TILE / 32], before[TILE / 32];
    u32 base = blockIdx.x * TILE, filled = min(count - base, (u64)TILE), entry[ITEMS];
    T own[ITEMS];
    UNROLLED(k, ITEMS) entry[k] = base + min(k * THREADS + threadIdx.x, filled - 1);
    if (order) UNROLLED(k, ITEMS) entry[k] = order[entry[k]];
    if (32 * threadIdx.x < filled) {
        bits[threadIdx.x] = heads.bits[base / 32 + threadIdx.x];
        before[threadIdx.x] = heads.before[base / 32 + threadIdx.x];
    }
    UNROLLED(k, ITEMS) own[k] = values[entry[k]];
    UNROLLED(k, ITEMS) tile[k * THREADS + threadIdx.x] = own[k];
    __syncthreads();
    UNROLLED(k, ITEMS) {
        u32 at = k * THREADS + threadIdx.x;
        if (at >= filled) break;
        u32 word = bits[at / 32], later = word >> LANE >> 1, end = at + __ffs(later);
        bool is_head = word >> LANE & 1;
        if (!is_head && at > 0) continue;
        if (!later) {
            for (end = (at | 31) + 1; end < filled && !bits[end / 32];) end += 32;
            end = end < filled ? end + __ffs(bits[end / 32]) - 1 : filled;
        }
        if (end - at > RUN) own[k] = long_sum(tile + at, end - at);
        else _Pragma("unroll 1") for (u32 next = at + 1; next < end; next++) own[k] += tile[next];
        if (is_head) sums[before[at / 32] + __popc(word & lanes_below())] = own[k];
        else carries[blockIdx.x] = own[k];
    }
}

// Completes the groups that span tiles. The first tile that a group continues into adds all of that group's carries.
KERNEL add_carries(Marks heads, u64 tiles, const T* carries, T* sums) {
    EACH(first, tiles) {
        if (heads.has(first * TILE)) continue;
        u32 begun = heads.rank(first * TILE);
        if (heads.rank((first - 1) * TILE) == begun) continue;
        Compensated<T> total;
        total.add(sums[begun - 1]);
        for (u64 tile = first; tile < tiles && heads.rank(tile * TILE + 1) == begun; tile++) total.add(carries[tile]);
        sums[begun - 1] = total.sum;
    }
}
