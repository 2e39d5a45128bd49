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

// A row of A with more entries is counted by a whole block.
constexpr u32 LONGEST_FOR_TEAM = 512;

struct Totals {
    u64 products, has_long_rows, rows[BINS];
};

// The products of every `step`th entry of A in begin..end.
INLINE u64 count_products(const Csr& a, const Csr& b, u32 begin, u32 end, u32 step) {
    u64 products = 0;
    _Pragma("unroll 4") for (u32 entry = begin; entry < end; entry += step) {
        u32 inner = __ldg(a.columns + entry);
        products += __ldg(b.offsets + inner + 1) - __ldg(b.offsets + inner);
    }
    return products;
}

// A team of lanes counts a row's products, and lists it in its bin. A block adds to each total once.
KERNEL __launch_bounds__(THREADS)
bin_rows(Csr a, Csr b, u64 rows, u64 lanes, Limits limits, u32* counts, u32* binned, Totals* totals) {
    __shared__ u64 of_thread[THREADS], all;
    __shared__ u32 long_threads[THREADS], long_count, in_bin[BINS];
    u64 row = THREAD / lanes;
    u32 lane = threadIdx.x % lanes, begin = row < rows ? a.offsets[row] : 0, end = row < rows ? a.offsets[row + 1] : 0;
    bool is_long = end - begin > LONGEST_FOR_TEAM;
    of_thread[threadIdx.x] = team_sum(count_products(a, b, begin + lane, is_long ? 0 : end, lanes), lanes);
    if (threadIdx.x < BINS) in_bin[threadIdx.x] = 0, long_count = 0, all = 0;
    __syncthreads();
    if (is_long && lane == 0) long_threads[atomicAdd(&long_count, 1)] = threadIdx.x;
    __syncthreads();
    for (u32 at = 0; at < long_count; at++) {
        u64 own = (blockIdx.x * (u64)THREADS + long_threads[at]) / lanes;
        u64 part = team_sum(count_products(a, b, a.offsets[own] + threadIdx.x, a.offsets[own + 1], THREADS), 32);
        if (LANE == 0) atomicAdd(of_thread + long_threads[at], part);
    }
    __syncthreads();

    u64 products = lane == 0 ? of_thread[threadIdx.x] : 0, of_warp = team_sum(products, 32);
    bool is_known = products == 0 || (end - begin == 1 && products <= LONGEST_COPY);
    if (lane == 0 && row < rows) counts[row] = is_known ? products : 0;
    u32 bin = 0;
    UNROLLED(k, BINS - 1) bin += products > limits.most_products[k];
    // Only `bitmap_row` compensates long sums.
    if (end - begin > RUN && products > RUN) bin = max(bin, FIRST_BITMAP_BIN), totals->has_long_rows = 1;
    u32 place = is_known ? 0 : atomicAdd(in_bin + bin, 1);
    if (LANE == 0) atomicAdd(&all, of_warp);
    __syncthreads();
    if (threadIdx.x < BINS && in_bin[threadIdx.x]) in_bin[threadIdx.x] = atomicAdd(totals->rows + threadIdx.x, (u64)in_bin[threadIdx.x]);
    if (threadIdx.x == BINS) atomicAdd(&totals->products, all);
    __syncthreads();
    if (!is_known) binned[bin * rows + in_bin[bin] + place] = row;
}

KERNEL __launch_bounds__(THREADS) add_counts(u64 rows, const u32* counts, u64* total) {
    u64 own = 0;
    EACH(row, rows) own += counts[row];
    own = team_sum(own, 32);
    if (LANE == 0) atomicAdd(total, own);
}

// The first lane whose `end` is above `at`, where the ends of the lanes rise.
INLINE u32 owner_in_warp(u32 end, u32 at) {
    u32 owner = 0;
    UNROLLED(step, 5) if (__shfl_sync(WARP, end, owner + (16 >> step) - 1) <= at) owner += 16 >> step;
    return owner;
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
        u32 owner = owner_in_warp(end, at);
        u32 source = __shfl_sync(WARP, from, owner) + at, target = __shfl_sync(WARP, to, owner) + at;
        T factor = __shfl_sync(WARP, scale, owner);
        if (at < total) c.columns[target] = b.columns[source], c.values[target] = times(factor, b.values[source]);
    }
}

// The most products of a row in the first bin, which one warp lists, sorts and adds.
constexpr u32 MOST_SORTED = 256;

// A row's products, and their order by column.
struct Expanded {
    T terms[MOST_SORTED];
    u32 columns[MOST_SORTED];
    u8 order[MOST_SORTED];

    template <int ITEMS> INLINE void sort(u32 count) {
        u64 word[ITEMS];
        UNROLLED(k, ITEMS) word[k] = 32 * k + LANE < count ? (u64)columns[32 * k + LANE] << 8 | 32 * k + LANE : PADDING;
        sort_in_warp(word);
        __syncwarp();
        UNROLLED(k, ITEMS) columns[LANE * ITEMS + k] = word[k] >> 8, order[LANE * ITEMS + k] = word[k];
        __syncwarp();
    }
};

// A warp takes one of the `rows`. If C has no values yet, it only counts.
KERNEL __launch_bounds__(THREADS) sort_rows(Csr a, Csr b, Csr c, const u32* rows, u64 count) {
    __shared__ Expanded of_warp[THREADS / 32];
    if (THREAD / 32 >= count) return;
    Expanded& own = of_warp[threadIdx.x / 32];
    u32 row = rows[THREAD / 32], products = 0;
    for (u32 entry = a.offsets[row] + LANE, row_end = a.offsets[row + 1]; entry - LANE < row_end; entry += 32) {
        u32 from = 0, len = 0;
        T scale = 0;
        if (entry < row_end) from = b.offsets[a.columns[entry]], len = b.offsets[a.columns[entry] + 1] - from;
        if (entry < row_end && c.values) scale = a.values[entry];
        u32 end = warp_inclusive_sum(len), total = __shfl_sync(WARP, end, 31);
        from -= end - len;
        _Pragma("unroll 2") for (u32 at = LANE; at - LANE < total; at += 32) {
            u32 owner = owner_in_warp(end, at), source = __shfl_sync(WARP, from, owner) + at;
            T factor = __shfl_sync(WARP, scale, owner);
            if (at < total) own.columns[products + at] = __ldg(b.columns + source);
            if (at < total && c.values) own.terms[products + at] = times(factor, __ldg(b.values + source));
        }
        products += total;
    }
    __syncwarp();
    if (products <= 64) own.sort<2>(products); else if (products <= 128) own.sort<4>(products); else own.sort<8>(products);

    u32 next = c.values ? c.offsets[row] : 0;
    for (u32 at = LANE; at - LANE < products; at += 32) {
        bool is_first = at < products && (at == 0 || own.columns[at - 1] != own.columns[at]);
        u32 firsts = __ballot_sync(WARP, is_first), place = next + __popc(firsts & lanes_below());
        next += __popc(firsts);
        if (!is_first || !c.values) continue;
        T sum = own.terms[own.order[at]];
        for (u32 later = at + 1; later < products && own.columns[later] == own.columns[at]; later++) sum += own.terms[own.order[later]];
        c.columns[place] = own.columns[at], c.values[place] = sum;
    }
    if (!c.values && LANE == 0) c.offsets[row] = next;
}

extern __shared__ u64 dynamic_memory[];

// The products that a thread loads at once.
constexpr int AHEAD = 4;

// The terms of a batch are added entry by entry while it spans at most so many entries of A for each warp.
constexpr u32 MOST_TURNS_PER_WARP = 1;

// A thread's terms of a batch, each with the slot of its sum or NONE. They are added in turns, in an order that does not
// depend on timing, and no two terms of one turn have one slot. If B's rows are long, each entry of A is a turn.
// Otherwise each warp is, once it has merged its own terms.
struct Terms {
    u32 slot[AHEAD], turn[AHEAD], turns;
    T value[AHEAD];
    bool is_by_warps;

    // Leaves each slot to the first lane that has it.
    INLINE void merge_in_warp() {
        UNROLLED(k, AHEAD) {
            if (!__any_sync(WARP, slot[k] != NONE)) return;
            u32 peers = __match_any_sync(WARP, slot[k]);
            if (peers & lanes_below()) slot[k] = NONE;
            T own = value[k];
            for (u32 rest = slot[k] == NONE ? 0 : peers & (peers - 1); __any_sync(WARP, rest); rest &= rest - 1) {
                T other = __shfl_sync(WARP, own, __ffs(rest) - 1);
                if (rest) value[k] += other;
            }
        }
    }

    template <class Visit> INLINE void take_turn(u32 now, Visit visit) const {
        if (!is_by_warps) {
            UNROLLED(k, AHEAD) if (turn[k] == now) visit(k);
        } else if (now == threadIdx.x / 32) UNROLLED(k, AHEAD) {
            if (slot[k] != NONE) visit(k);
            __syncwarp();
        }
    }

    // Visits each term in its turn and, unless `lag` is zero, visits it `again` so many turns later.
    template <class Visit, class Again> INLINE void in_turn(Visit visit, u32 lag, Again again) const {
        for (u32 now = 0; now < turns + lag; now++) {
            take_turn(now, visit);
            if (lag > 0 && now >= lag) take_turn(now - lag, again);
            __syncthreads();
        }
    }
};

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
    // `beyond` is null, it visits all. `locate` takes a column. With `VALUES`, it returns the slot of that column's sum,
    // and `add` takes each batch of terms. The block is synchronised before the first visit and after the last.
    template <bool VALUES, class Locate, class Add>
    INLINE void each(const Csr& a, const Csr& b, u32 row, u64 first, u64 last, u32* beyond, Locate locate, Add add) {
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
            for (u32 base = 0, first_owner = 0; base < total; base += AHEAD * blockDim.x) {
                Terms terms;
                T left[AHEAD];
                UNROLLED(k, AHEAD) {
                    u32 number = base + k * blockDim.x + threadIdx.x;
                    terms.slot[k] = terms.turn[k] = NONE;
                    if (number >= total) continue;
                    if (ends[owner] <= number) owner = lower_bound(ends, owner + 1, held, number + 1);
                    u32 entry = to_entry[owner] + number;
                    terms.slot[k] = __ldg(b.columns + entry);
                    if (VALUES) left[k] = scale[owner], terms.value[k] = __ldg(b.values + entry), terms.turn[k] = owner - first_owner;
                }
                UNROLLED(k, AHEAD) if (terms.slot[k] != NONE) terms.slot[k] = locate(terms.slot[k]);
                if (!VALUES) continue;
                UNROLLED(k, AHEAD) terms.value[k] = terms.slot[k] == NONE ? T(0) : times(left[k], terms.value[k]);
                u32 last_owner = lower_bound(ends, first_owner, held, min(total, base + AHEAD * blockDim.x));
                terms.turns = last_owner - first_owner + 1, first_owner = last_owner;
                terms.is_by_warps = terms.turns > MOST_TURNS_PER_WARP * blockDim.x / 32;
                if (terms.is_by_warps) terms.merge_in_warp(), terms.turns = min(blockDim.x, total - base + 31) / 32;
                add(terms);
            }
            __syncthreads();
        }
    }
};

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
template <bool VALUES> INLINE void hash_row(const Csr& a, const Csr& b, const Csr& c, u32 row, u32 slots) {
    Products products;
    u32 *columns = (u32*)products.rest(), inserted = 0, count;
    T* sums = (T*)(columns + slots);
    for (u32 slot = threadIdx.x; slot < slots; slot += blockDim.x) {
        columns[slot] = NONE;
        if (VALUES) sums[slot] = 0;
    }
    products.each<VALUES>(a, b, row, 0, 0, nullptr, [&](u32 column) {
        u32 slot = __umulhi(column * 0x9e3779b1u, slots), found;
        while ((found = atomicCAS(columns + slot, NONE, column)) != NONE && found != column) slot = (slot + 1) & (slots - 1);
        inserted += found == NONE;
        return slot;
    }, [&](const Terms& terms) { terms.in_turn([&](int k) { sums[terms.slot[k]] += terms.value[k]; }, 0, [](int) {}); });
    block_exclusive_sum(inserted, count);
    if (VALUES) write_sorted(c, row, columns, sums, slots, count); else if (threadIdx.x == 0) c.offsets[row] = count;
}

// The turns after which the old value of a spilled sum has arrived.
constexpr u32 SPILL_LAG = 4;

// The ranges of columns into which each row of a bin is split, with a block for each.
struct Parts {
    u64 count, width;
    // What the symbolic pass has counted for each block, if rows are split.
    u32* entries;
};

// For any row: a bitmap of a window of columns gives each its place, so nothing is sorted. The first `capacity` sums of a
// window lie in shared memory, and the rest spill to their places in the result. A row whose sums may be long collects
// their rounding errors in `errors`, which is laid out as the result is.
template <bool VALUES>
INLINE void bitmap_row(const Csr& a, const Csr& b, const Csr& c, u32 row, u32 words, u32 capacity, const Parts& parts,
                       f64* errors) {
    if (!VALUES || a.offsets[row + 1] - a.offsets[row] <= RUN) errors = nullptr;
    __shared__ u32 next_window;
    Products products;
    u32 *bits = (u32*)products.rest(), *before = bits + words, *beyond = parts.count > 1 || parts.width > 32 * words ? &next_window : nullptr;
    T* sums = (T*)(before + words);
    // An odd share keeps the threads in different banks.
    u32 share = (words + blockDim.x - 1) / blockDim.x | 1, own = threadIdx.x * share, own_end = min(words, own + share);
    u32 start = VALUES ? c.offsets[row] : 0, part = blockIdx.x % parts.count;
    for (u32 earlier = blockIdx.x - part; VALUES && earlier < blockIdx.x; earlier++) start += parts.entries[earlier];
    u64 part_end = min((part + 1) * parts.width, (u64)NONE);
    for (u64 first = part * parts.width; first < part_end;) {
        for (u32 word = threadIdx.x; word < words; word += blockDim.x) bits[word] = 0;
        if (threadIdx.x == 0) next_window = NONE;
        __syncthreads();
        u64 last = min(first + 32ull * words, part_end);
        products.each<false>(a, b, row, first, last, beyond, [&](u32 column) {
            atomicOr(bits + (column - first) / 32, 1u << (column - first) % 32);
            return NONE;
        }, [](const Terms&) {});
        u32 marked = 0, count, following = next_window;
        for (u32 word = own; word < own_end; word++) marked += __popc(bits[word]);
        u32 place = block_exclusive_sum(marked, count);
        if (VALUES && count) {
            for (u32 word = own; word < own_end; word++) before[word] = place, place += __popc(bits[word]);
            for (u32 at = threadIdx.x; at < count; at += blockDim.x) {
                if (at < capacity) sums[at] = 0; else c.values[start + at] = 0;
                if (errors) errors[start + at] = 0;
            }
            products.each<true>(a, b, row, first, last, beyond, [&](u32 column) {
                u32 word = (column - first) / 32;
                return before[word] + __popc(bits[word] & ((1u << (column - first) % 32) - 1));
            }, [&](const Terms& terms) {
                // An atomic addition needs no wait for the sum's load, so a turn stays short.
                T old[AHEAD];
                terms.in_turn([&](int k) {
                    u32 at = terms.slot[k];
                    if (at < capacity) old[k] = sums[at], sums[at] = old[k] + terms.value[k];
                    else if (errors) old[k] = atomicAdd(c.values + start + at, terms.value[k]);
                    else atomicAdd(c.values + start + at, terms.value[k]);
                }, !errors ? 0 : count > capacity ? SPILL_LAG : 1, [&](int k) {
                    T error = rounding_error(old[k], terms.value[k]);
                    if (error != 0) atomicAdd(errors + start + terms.slot[k], (f64)error);
                });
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
    if (VALUES || threadIdx.x > 0) return;
    atomicAdd(c.offsets + row, start);
    if (parts.count > 1) parts.entries[blockIdx.x] = start;
}

// A block takes a part of one of the `rows`. A bin without words of a bitmap hashes into `capacity` slots.
#define ROW_KERNEL(name, VALUES)                                                                                \
    KERNEL __launch_bounds__(1024)                                                                              \
    name(Csr a, Csr b, Csr c, const u32* rows, u64 words, u64 capacity, Parts parts, f64* errors) {             \
        if (words) bitmap_row<VALUES>(a, b, c, rows[blockIdx.x / parts.count], words, capacity, parts, errors); \
        else hash_row<VALUES>(a, b, c, rows[blockIdx.x], capacity);                                             \
    }
ROW_KERNEL(count_rows, false)
ROW_KERNEL(fill_rows, true)
