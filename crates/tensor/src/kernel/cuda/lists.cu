// The parallel primitives on lists, launched from `lists.rs`. `T` is the integer type of a sorted list.

constexpr int ITEMS = 8, TILE = ITEMS * THREADS;

// Each warp takes consecutive items. With `of_bits`, an item counts as its number of set bits.
INLINE u64 load_tile(const u32* items, u64 count, bool of_bits, u32 (&own)[ITEMS], u32& sum) {
    u64 first = blockIdx.x * (u64)TILE + threadIdx.x / 32 * 32 * ITEMS + LANE;
    UNROLLED(k, ITEMS) own[k] = first + 32 * k < count ? items[first + 32 * k] : 0;
    sum = 0;
    UNROLLED(k, ITEMS) sum += own[k] = of_bits ? __popc(own[k]) : own[k];
    return first;
}

KERNEL sum_tiles(const u32* items, u64 count, u64 of_bits, u32* sums) {
    u32 own[ITEMS], sum, total;
    load_tile(items, count, of_bits, own, sum);
    block_exclusive_sum(sum, total);
    if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

// Writes `count + 1` exclusive prefix sums. `sums` may be `items`.
KERNEL scan_tiles(const u32* items, u64 count, u64 of_bits, const u32* before_tile, u32* sums) {
    u32 own[ITEMS], sum, total;
    u64 first = load_tile(items, count, of_bits, own, sum);
    u32 before = __shfl_sync(WARP, block_exclusive_sum(sum, total), 0) + (before_tile ? before_tile[blockIdx.x] : 0);
    UNROLLED(k, ITEMS) {
        u32 through = warp_inclusive_sum(own[k]);
        if (first + 32 * k <= count) sums[first + 32 * k] = before + through - own[k];
        before += __shfl_sync(WARP, through, 31);
    }
}

KERNEL mark_range(u64 count, u32* bits, const u32* indices, u64 start, u64 end) {
    mark_where(count, bits, [&](u64 at) { return indices[at] >= start && indices[at] < end; });
}

KERNEL mark_equal(u64 count, u32* bits, const u32* a, const u32* b) {
    mark_where(count, bits, [&](u64 at) { return a[at] == b[at]; });
}

KERNEL marked_digits(Marks marks, u64 words, u64 stride, u64 extent, u32* digits) {
    EACH(word, words) {
        u32 next = marks.before[word];
        for (u32 bits = marks.bits[word]; bits; bits &= bits - 1) {
            digits[next++] = (32 * word + __ffs(bits) - 1) / stride % extent;
        }
    }
}

// Repeats each of `cycle` items `each` times, over and over. Without `items`, an item is its position.
KERNEL repeat(u64 count, const u32* items, u64 each, u64 cycle, u32* repeated) {
    EACH(at, count) {
        u32 position = (u32)at / (u32)each % (u32)cycle;
        repeated[at] = items ? items[position] : position;
    }
}

KERNEL shift(u64 count, const u32* indices, u64 amount, u32* shifted) {
    EACH(at, count) shifted[at] = indices[at] + (u32)amount;
}

KERNEL lower_bounds(u64 count, const T* sorted, u64 len, u64 step, u32* bounds) {
    EACH(at, count) bounds[at] = lower_bound(sorted, 0, len, at * step);
}

// Expands CSR row offsets into the row of each entry. A block first finds the rows of its tile, to search only those.
KERNEL rows_of_entries(u64 count, const u32* offsets, u64 rows, u32* row) {
    __shared__ u32 bounds[2];
    u32 first = blockIdx.x * TILE, end = min(count, (u64)first + TILE);
    if (threadIdx.x < 2) bounds[threadIdx.x] = lower_bound(offsets, 0, rows, threadIdx.x ? end : first + 1);
    __syncthreads();
    for (u32 at = first + threadIdx.x; at < end; at += THREADS) row[at] = lower_bound(offsets, bounds[0], bounds[1], at + 1) - 1;
}

KERNEL histogram(u64 count, const u32* indices, u64 extent, u64 bins, u64* counts) {
    EACH(at, count) atomicAdd(counts + indices[at] * bins / extent, 1ull);
}

// The finaliser of SplitMix64, which maps words one to one.
INLINE u64 mixed(u64 word) {
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9ull;
    word = (word ^ word >> 27) * 0x94d049bb133111ebull;
    return word ^ word >> 31;
}

// Two sums over the pairs of a position and its index.
KERNEL hash(u64 count, const u32* indices, u64* sums) {
    u64 first = 0, second = 0;
    EACH(at, count) {
        u64 word = mixed((at + 1) << 32 | indices[at]);
        first += word;
        second += mixed(word);
    }
    atomicAdd(sums, first);
    atomicAdd(sums + 1, second);
}
