// The product C of two CSR matrices A and B, by Gustavson's row-wise method. B's rows are sorted, and so are C's.
//
// Rows are binned by their number of products. The kernels of a bin run twice: a symbolic pass without values counts
// each row's entries into C's offsets, and a numeric pass fills the row.

struct Csr {
    u32 *offsets, *columns;
    T* values;
};

constexpr int BINS = 5;
// This bin and those above it always use a bitmap.
constexpr u32 FIRST_BITMAP_BIN = 3;
// A row of A with one entry scales a row of B. Up to this length, a warp copies 32 such rows at a time.
constexpr u32 LONGEST_COPY = 256;

struct Limits {
    u64 most_products[BINS];
};

struct Totals {
    u64 products, entries, has_long_rows, rows[BINS];
};

// A team of lanes counts a row's products, and lists it in its bin.
KERNEL bin_rows(Csr a, Csr b, u64 rows, u64 lanes, Limits limits, u32* counts, u32* binned, Totals* totals) {
    u64 row = THREAD / lanes, products = 0;
    u32 lane = threadIdx.x % lanes, begin = row < rows ? a.offsets[row] : 0, end = row < rows ? a.offsets[row + 1] : 0;
    _Pragma("unroll 4") for (u32 entry = begin + lane; entry < end; entry += lanes) {
        u32 inner = __ldg(a.columns + entry);
        products += __ldg(b.offsets + inner + 1) - __ldg(b.offsets + inner);
    }
    products = team_sum(products, lanes);
    if (lane > 0) products = 0;
    bool is_known = products == 0 || (end - begin == 1 && products <= LONGEST_COPY);
    if (is_known && lane == 0 && row < rows) counts[row] = products;
    u32 bin = 0;
    UNROLLED(k, BINS - 1) bin += products > limits.most_products[k];
    // Only `bitmap_row` compensates long sums.
    if (end - begin > RUN && products > RUN) bin = max(bin, FIRST_BITMAP_BIN);
    if (end - begin > RUN && lane == 0) totals->has_long_rows = 1;
    u32 peers = __match_any_sync(WARP, is_known ? NONE : bin), place = 0;
    if (!is_known && peers >> LANE == 1) place = atomicAdd(totals->rows + bin, (u64)__popc(peers));
    place = __shfl_sync(WARP, place, 31 - __clz(peers)) + __popc(peers & lanes_below());
    if (!is_known) binned[bin * rows + place] = row;
    u64 all = team_sum(products, 32), copied = team_sum(is_known ? products : 0, 32);
    if (LANE == 0 && all) atomicAdd(&totals->products, all);
    if (LANE == 0 && copied) atomicAdd(&totals->entries, copied);
}

// Fills the rows that are a multiple of one short row of B. A warp shares out the entries of 32 such rows.
KERNEL copy_rows(Csr a, Csr b, Csr c, u64 rows) {
    u64 row = THREAD;
    u32 len = 0, from = 0, to = 0;
    T scale = 0;
    if (row < rows && a.offsets[row + 1] - a.offsets[row] == 1) {
        to = c.offsets[row], len = c.offsets[row + 1] - to;
        from = b.offsets[a.columns[a.offsets[row]]], scale = a.values[a.offsets[row]];
        if (len > LONGEST_COPY) len = 0;
    }
    u32 end = warp_inclusive_sum(len), total = __shfl_sync(WARP, end, 31);
    from -= end - len, to -= end - len;
    for (u32 at = LANE; at - LANE < total; at += 32) {
        u32 owner = 0;
        UNROLLED(step, 5) if (__shfl_sync(WARP, end, owner + (16 >> step) - 1) <= at) owner += 16 >> step;
        u32 source = __shfl_sync(WARP, from, owner) + at, target = __shfl_sync(WARP, to, owner) + at;
        T factor = __shfl_sync(WARP, scale, owner);
        if (at < total) c.columns[target] = b.columns[source], c.values[target] = times(factor, b.values[source]);
    }
}

extern __shared__ u64 dynamic_memory[];

// Shares out a row's products evenly among the block's threads, however long the rows of B are.
struct Products {
    // Each thread holds one entry of A: its value, where its products end, and the offset from their numbers to entries
    // of B.
    T* scale;
    u32 *ends, *to_entry;

    INLINE Products() : scale((T*)dynamic_memory), ends((u32*)(dynamic_memory + blockDim.x)), to_entry(ends + blockDim.x) {}

    // The shared memory that is left for accumulators.
    INLINE void* rest() const { return to_entry + blockDim.x; }

    // Visits the products whose columns are in first..last, and lowers `beyond` to the least column past them. If
    // `beyond` is null, it visits all. The block is synchronised before the first visit and after the last.
    template <bool VALUES, class Visit>
    INLINE void each(const Csr& a, const Csr& b, u32 row, u64 first, u64 last, u32* beyond, Visit visit) {
        for (u32 chunk = a.offsets[row], row_end = a.offsets[row + 1]; chunk < row_end; chunk += blockDim.x) {
            u32 begin = 0, end = 0, total, held = min(blockDim.x, row_end - chunk);
            if (threadIdx.x < held) {
                u32 inner = a.columns[chunk + threadIdx.x], whole = b.offsets[inner + 1];
                begin = b.offsets[inner], end = whole;
                if (beyond) {
                    begin = lower_bound(b.columns, begin, whole, first), end = lower_bound(b.columns, begin, whole, last);
                    if (end < whole) atomicMin(beyond, b.columns[end]);
                }
                if (VALUES) scale[threadIdx.x] = a.values[chunk + threadIdx.x];
            }
            u32 before = block_exclusive_sum(end - begin, total), owner = 0;
            ends[threadIdx.x] = before + end - begin, to_entry[threadIdx.x] = begin - before;
            __syncthreads();
            constexpr int AHEAD = 4;
            for (u32 at = threadIdx.x; at < total; at += AHEAD * blockDim.x) {
                u32 column[AHEAD];
                T left[AHEAD], right[AHEAD];
                UNROLLED(k, AHEAD) {
                    u32 number = at + k * blockDim.x;
                    if (number >= total) break;
                    if (ends[owner] <= number) owner = lower_bound(ends, owner + 1, held, number + 1);
                    u32 entry = to_entry[owner] + number;
                    column[k] = __ldg(b.columns + entry);
                    if (VALUES) left[k] = scale[owner], right[k] = __ldg(b.values + entry);
                }
                UNROLLED(k, AHEAD) {
                    if (at + k * blockDim.x < total) visit(column[k], VALUES ? times(left[k], right[k]) : T(0));
                }
            }
            __syncthreads();
        }
    }
};

// Records a row's number of entries, in the symbolic pass.
INLINE void report(const Csr& c, u32 row, u32 count, Totals* totals) {
    if (threadIdx.x == 0) c.offsets[row] = count, atomicAdd(&totals->entries, (u64)count);
}

// Compacts a hash table, sorts it by column with a bitonic network, and writes it as a row of C.
INLINE void write_sorted(const Csr& c, u32 row, u32* columns, T* sums, u32 slots, u32 count) {
    // Entries move only to slots that have been read.
    for (u32 slot = threadIdx.x, packed = 0, more; slot < slots; slot += blockDim.x, packed += more) {
        u32 column = columns[slot];
        T sum = sums[slot];
        columns[slot] = NONE;
        u32 place = packed + block_exclusive_sum(column != NONE, more);
        if (column != NONE) columns[place] = column, sums[place] = sum;
    }
    __syncthreads();
    u32 padded = 1 << (32 - __clz(count - 1));
    for (u32 merged = 2; merged <= padded; merged *= 2) {
        for (u32 distance = merged / 2; distance > 0; distance /= 2) {
            for (u32 pair = threadIdx.x; pair < padded / 2; pair += blockDim.x) {
                u32 i = 2 * pair - (pair & (distance - 1)), j = i + distance, x = columns[i], y = columns[j];
                if ((x > y) == ((i & merged) != 0)) continue;
                T sum = sums[i];
                columns[i] = y, columns[j] = x, sums[i] = sums[j], sums[j] = sum;
            }
            __syncthreads();
        }
    }
    for (u32 at = threadIdx.x, start = c.offsets[row]; at < count; at += blockDim.x) {
        c.columns[start + at] = columns[at], c.values[start + at] = sums[at];
    }
}

// For rows with few products: a hash table with Fibonacci hashing and linear probing, large enough never to fill up.
template <bool VALUES> INLINE void hash_row(const Csr& a, const Csr& b, const Csr& c, u32 row, u32 slots, Totals* totals) {
    Products products;
    u32 *columns = (u32*)products.rest(), inserted = 0, count;
    T* sums = (T*)(columns + slots);
    for (u32 slot = threadIdx.x; slot < slots; slot += blockDim.x) {
        columns[slot] = NONE;
        if (VALUES) sums[slot] = 0;
    }
    products.each<VALUES>(a, b, row, 0, 0, nullptr, [&](u32 column, T term) {
        u32 slot = __umulhi(column * 0x9e3779b1u, slots), found;
        while ((found = atomicCAS(columns + slot, NONE, column)) != NONE && found != column) slot = (slot + 1) & (slots - 1);
        inserted += found == NONE;
        if (VALUES) atomicAdd(sums + slot, term);
    });
    block_exclusive_sum(inserted, count);
    if (VALUES) write_sorted(c, row, columns, sums, slots, count); else report(c, row, count, totals);
}

// For any row: a bitmap of a window of columns gives each its place, so nothing is sorted. The first `capacity` sums of a
// window lie in shared memory, and the rest spill to their places in the result. A row whose sums may be long collects
// their rounding errors in `errors`, which is laid out as the result is.
template <bool VALUES>
INLINE void bitmap_row(const Csr& a, const Csr& b, const Csr& c, u32 row, u32 words, u32 capacity, u64 width, Totals* totals,
                       f64* errors) {
    if (!VALUES || a.offsets[row + 1] - a.offsets[row] <= RUN) errors = nullptr;
    __shared__ u32 next_window;
    Products products;
    u32 *bits = (u32*)products.rest(), *before = bits + words, *beyond = width > 32 * words ? &next_window : nullptr;
    T* sums = (T*)(before + words);
    // An odd share keeps the threads in different banks.
    u32 share = (words + blockDim.x - 1) / blockDim.x | 1, own = threadIdx.x * share, own_end = min(words, own + share);
    u32 start = VALUES ? c.offsets[row] : 0;
    for (u32 first = 0; first != NONE;) {
        for (u32 word = threadIdx.x; word < words; word += blockDim.x) bits[word] = 0;
        if (threadIdx.x == 0) next_window = NONE;
        __syncthreads();
        u64 last = first + 32ull * words;
        products.each<false>(a, b, row, first, last, beyond, [&](u32 column, T) {
            atomicOr(bits + (column - first) / 32, 1u << (column - first) % 32);
        });
        u32 marked = 0, count, following = next_window;
        for (u32 word = own; word < own_end; word++) marked += __popc(bits[word]);
        u32 place = block_exclusive_sum(marked, count);
        if (VALUES && count) {
            for (u32 word = own; word < own_end; word++) before[word] = place, place += __popc(bits[word]);
            for (u32 at = threadIdx.x; at < count; at += blockDim.x) {
                if (at < capacity) sums[at] = 0; else c.values[start + at] = 0;
                if (errors) errors[start + at] = 0;
            }
            products.each<true>(a, b, row, first, last, beyond, [&](u32 column, T term) {
                u32 word = (column - first) / 32, at = before[word] + __popc(bits[word] & ((1u << (column - first) % 32) - 1));
                if (at < capacity) add_atomically(sums + at, term, errors, start + at);
                else add_atomically(c.values + start + at, term, errors, start + at);
            });
            for (u32 at = threadIdx.x; at < min(count, capacity); at += blockDim.x) c.values[start + at] = sums[at];
            // Atomics bypass the first-level cache, so these loads must too.
            for (u32 at = start + threadIdx.x; errors && at < start + count; at += blockDim.x) {
                c.values[at] = __ldcg(c.values + at) + __ldcg(errors + at);
            }
            for (u32 word = threadIdx.x; word < words; word += blockDim.x) {
                u32 at = start + before[word];
                for (u32 rest = bits[word]; rest; rest &= rest - 1) c.columns[at++] = first + 32 * word + __ffs(rest) - 1;
            }
            __syncthreads();
        }
        start += count, first = following;
    }
    if (!VALUES) report(c, row, start, totals);
}

// A block takes one of the `rows`. A bin without words of a bitmap hashes into `capacity` slots.
#define ROW_KERNEL(name, VALUES)                                                                                      \
    KERNEL __launch_bounds__(1024)                                                                                    \
    name(Csr a, Csr b, Csr c, const u32* rows, u64 words, u64 capacity, u64 width, Totals* totals, f64* errors) {     \
        if (words) bitmap_row<VALUES>(a, b, c, rows[blockIdx.x], words, capacity, width, totals, errors);             \
        else hash_row<VALUES>(a, b, c, rows[blockIdx.x], capacity, totals);                                           \
    }
ROW_KERNEL(count_rows, false)
ROW_KERNEL(fill_rows, true)
