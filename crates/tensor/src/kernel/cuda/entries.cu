// Kernels on the values of sparse tensors: adding duplicates, scattering and gathering, and products with dense
// factors.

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

// Marks the values that are neither zero nor of a magnitude below `least`. NaN is marked.
KERNEL mark_significant(u64 count, u32* bits, const T* values, f64 least) {
    mark_where(count, bits, [&](u64 at) { return values[at] != 0 && !(fabs((f64)values[at]) < least); });
}

// A scatter without atomics, since no two offsets are equal.
KERNEL add_at(u64 count, const T* values, const u64* offsets, T* array) {
    EACH(at, count) array[offsets[at]] += values[at];
}

KERNEL read_at(u64 count, const T* array, const u64* offsets, T* values) {
    EACH(at, count) values[at] = array[offsets[at]];
}

constexpr int MOST_FACTORS = 4;
typedef Axes<MOST_FACTORS, 16> FactorAxes;

// Dense factors, and where each entry of the sparse operand starts in each.
struct Factors {
    u64 count;
    const T* elements[MOST_FACTORS];
    const u64* offsets[MOST_FACTORS];
};

// Sparse times dense factors. A point is a value of the labels that only the factors have, which are `kept` or
// `summed`. A team of lanes takes one kept point of `chunk` consecutive entries, shares out the summed points, and adds
// to the result whenever the row changes. Without `rows`, each entry has a row of its own.
KERNEL __launch_bounds__(THREADS)
fused(u64 count, const T* __restrict__ values, const u64* __restrict__ rows, CONSTANT Factors factors,
      CONSTANT FactorAxes kept, CONSTANT FactorAxes summed, u64 lanes, u64 chunk, T* result, f64* errors) {
    EACH(thread, (count + chunk - 1) / chunk * kept.volume * lanes) {
        u64 team = thread >> (__ffs(lanes) - 1), first = team / kept.volume, point = team - first * kept.volume;
        u64 at_point[MOST_FACTORS] = {}, end = min(count, (first + 1) * chunk);
        u32 lane = thread & (lanes - 1);
        kept.add_offsets(point, at_point);
        Compensated<T> own;
        for (u64 entry = first * chunk; entry < end; entry++) {
            u64 at_entry[MOST_FACTORS] = {};
            UNROLLED(f, MOST_FACTORS) if (f < factors.count) at_entry[f] = at_point[f] + __ldg(factors.offsets[f] + entry);
            for (u64 inner = lane; inner < summed.volume; inner += lanes) {
                u64 at[MOST_FACTORS];
                UNROLLED(f, MOST_FACTORS) at[f] = at_entry[f];
                summed.add_offsets(inner, at);
                T term = values[entry];
                UNROLLED(f, MOST_FACTORS) if (f < factors.count) term = times(term, __ldg(factors.elements[f] + at[f]));
                own.add(term);
            }
            if (rows && entry + 1 < end && rows[entry + 1] == rows[entry]) continue;
            T sum = team_sum(own.sum, lanes);
            if (lane == 0 && !rows) result[entry * kept.volume + point] = sum;
            if (lane == 0 && rows && sum != 0) add_atomically(result + rows[entry] + point, sum, errors, rows[entry] + point);
            own = {};
        }
    }
}

// Sets `found` if more than `RUN` entries have one row. A row of the result has `points` elements.
KERNEL find_long_row(u64 count, const u64* rows, u64 points, u32* entries_in_row, u32* found) {
    EACH(entry, count) if (atomicAdd(entries_in_row + rows[entry] / points, 1u) == RUN) *found = 1;
}

KERNEL add_errors(u64 count, const f64* errors, T* sums) {
    EACH(at, count) sums[at] += errors[at];
}
