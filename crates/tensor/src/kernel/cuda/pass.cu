// One pass of a sweep: a formula of strided arrays at each point, and a reduction that needs no atomics.
//
// A point is an entry of a sparse pattern, if there is one, and a position in each of some dense loops, which are kept
// or reduced. A team of lanes takes one item and one kept position. The item is an entry or, with `HAS_ROWS`, the
// entries of a row. Its lanes share out those entries and the reduced positions, and then combine their totals in a
// fixed order. `source.rs` defines the constants and macros that are not defined here, and `pass.rs` the arguments.

// The operands, and then the result.
constexpr int ARRAYS = OPERANDS + 1, TARGET = OPERANDS;
constexpr int LANES = INNER_LANES * ENTRY_LANES, RESULTS = IS_VECTOR_REDUCED ? 1 : VECTOR;

// How the block of an array that belongs to an entry is found.
enum Found { DENSE, IN_ORDER, PERMUTED, SEARCHED };
enum Reduction { SUM, MAX, MIN, PROD };

struct Axis {
    // A sparse mode has an index for each entry, and a loop has a length.
    union { const u32* indices; u64 len; };
    // 2^64 / `len`, rounded up. Multiplying by it divides a 32-bit number exactly, and much faster than a division.
    u64 reciprocal, stride[ARRAYS];

    INLINE Offset divide(Offset position) const {
        return (u64)position >> 32 ? position / len : __umul64hi((u32)position, reciprocal);
    }
};

// The rows of a pattern. Those of more than `piece_len` entries are cut into pieces, which are the first items.
struct Rows {
    const u32 *starts, *targets, *long_rows, *first_pieces, *owners;
    // A row of fewer entries than `full_len` has zeros too.
    u64 pieces, piece_len, full_len;
};

struct Arguments {
    struct { void* values; const u32* positions; u64 block; } array[ARRAYS];
    // A long reduction is split into layers of `span` positions, each of which has a result of its own.
    u64 items, layers, reduced, span;
    // The consecutive groups of teams that a block takes. Neighbours often read the same rows, which then stay in its cache.
    u64 rounds;
    // For pieces and layers: their totals, and whether any point took part.
    T *partial, *took_part;
    Rows rows;
    // The bits of the value where no point takes part, and then of the formula's constants.
    u64 constants[1 + CONSTANTS];
    Axis all_kept, axis[MODES + KEPT + REDUCED + 1];
};

struct Place {
    Offset at[ARRAYS];
};

template <class Element, int COUNT> struct alignas(COUNT * sizeof(Element)) Pack {
    Element item[COUNT];
};

template <class Value> INLINE Value read(const Value* address) {
    __builtin_assume(__isGlobal(address));
    return *address;
}

INLINE T constant(const Arguments& a, int number) {
    return IS_INTEGER ? Convert<T>::of((i64)a.constants[number]) : Convert<T>::of(__longlong_as_double(a.constants[number]));
}

// Moves the arrays that have a bit in `MOVED` to a flat position in `COUNT` loops, the fastest first.
template <int COUNT, u64 MOVED> INLINE void advance(const Axis* loops, Offset position, Place& place) {
    UNROLLED(m, COUNT) {
        Offset rest = m + 1 < COUNT ? loops[m].divide(position) : 0, own = position - rest * (Offset)loops[m].len;
        UNROLLED(n, ARRAYS) if (MOVED >> n % 64 & 1) place.at[n] += own * (Offset)loops[m].stride[n];
        position = rest;
    }
}

// Moves an array to an entry, and says whether it has that. `USED` has a bit for each sparse mode that it strides along.
template <int N, Found FOUND, u64 USED> INLINE bool locate(const Arguments& a, u32 entry, Place& place) {
    u32 position = FOUND == IN_ORDER ? entry : FOUND == DENSE ? 0 : read(a.array[N].positions + entry);
    place.at[N] += position * (Offset)a.array[N].block;
    UNROLLED(m, MODES) if (USED >> m & 1) place.at[N] += read(a.axis[m].indices + entry) * (Offset)a.axis[m].stride[N];
    return FOUND != SEARCHED || position != NONE;
}

template <int N, class Element, bool IS_VECTOR>
INLINE void load(const Arguments& a, const Place& place, bool is_present, T (&x)[VECTOR][OPERANDS]) {
    typedef Pack<Element, IS_VECTOR ? VECTOR : 1> Loaded;
    Loaded loaded = is_present ? read((const Loaded*)((const Element*)a.array[N].values + place.at[N])) : Loaded{};
    UNROLLED(v, VECTOR) {
        Element own = loaded.item[IS_VECTOR ? v : 0];
        // A conversion could round a small condition to zero.
        x[v][N] = N >= OPERANDS - CONDITIONS ? T(own != Element(0)) : Convert<T>::of(own);
    }
}

INLINE T combine(T x, T y) {
    return REDUCTION == SUM ? x + y : REDUCTION == MAX ? maximum(x, y) : REDUCTION == MIN ? minimum(x, y) : times(x, y);
}

struct Total {
    // Infinities saturate to the extreme integers.
    T value = REDUCTION == SUM || REDUCTION == PROD ? T(REDUCTION == PROD)
                                                    : Convert<T>::of(__longlong_as_double((REDUCTION == MAX ? 0xfffull : 0x7ffull) << 52));
    T error = T(0);
    bool took_part = false;

    INLINE void add(T term, bool takes_part) {
        if (IS_COMPENSATED) {
            term = term + error;
            error = takes_part ? rounding_error(value, term) : error;
        }
        value = !takes_part ? value : HAS_ROWS || REDUCED > 0 || IS_VECTOR_REDUCED ? combine(value, term) : term;
        took_part |= takes_part;
    }
};

// What one lane reduces: entries and reduced positions, each from the first on in steps of their number of lanes.
struct Share {
    u32 entry, entries_end;
    Offset inner, inner_end;
};

// Loads `AHEAD` points before it uses any, so that their loads are in flight together. Points past the end repeat the
// first, and are ignored. Without `ANNIHILATES`, zero times infinity is NaN.
template <int AHEAD, bool ANNIHILATES>
INLINE void fold(const Arguments& a, const Place& kept, const Share& share, Total (&totals)[RESULTS]) {
    constexpr int ENTRIES = REDUCED == 0 && HAS_ROWS ? AHEAD : 1, INNERS = REDUCED > 0 ? AHEAD : 1;
    auto multiply = [](T x, T y) { return ANNIHILATES ? times(x, y) : x * y; };
    _Pragma("unroll 1") for (u32 entry = share.entry; entry < share.entries_end; entry += ENTRIES * ENTRY_LANES) {
        Place at_entry[ENTRIES];
        bool is_present[ENTRIES][OPERANDS];
        UNROLLED(e, ENTRIES) {
            u32 own = entry + e * ENTRY_LANES < share.entries_end ? entry + e * ENTRY_LANES : entry;
            at_entry[e] = kept;
#define LOCATE(N, Element, FOUND, USED, IS_VECTOR) is_present[e][N] = locate<N, FOUND, USED>(a, own, at_entry[e]);
            EACH_OPERAND(LOCATE)
        }
        _Pragma("unroll 1") for (Offset inner = share.inner; inner < share.inner_end; inner += INNERS * INNER_LANES) {
            T values[ENTRIES][INNERS][VECTOR][OPERANDS];
            UNROLLED(e, ENTRIES) UNROLLED(i, INNERS) {
                Place place = at_entry[e];
                advance<REDUCED, REDUCED_ARRAYS>(a.axis + MODES + KEPT, inner + i * INNER_LANES < share.inner_end ? inner + i * INNER_LANES : inner, place);
#define LOAD(N, Element, FOUND, USED, IS_VECTOR) load<N, Element, IS_VECTOR>(a, place, is_present[e][N], values[e][i]);
                EACH_OPERAND(LOAD)
            }
            UNROLLED(e, ENTRIES) UNROLLED(i, INNERS) UNROLLED(v, VECTOR) {
                const T* x = values[e][i][v];
                bool takes_part = entry + e * ENTRY_LANES < share.entries_end && inner + i * INNER_LANES < share.inner_end;
                UNROLLED(c, CONDITIONS) takes_part &= x[OPERANDS - 1 - c] != T(0);
                FORMULA
                totals[IS_VECTOR_REDUCED ? 0 : v].add(value, takes_part);
            }
            if (REPAIRS && is_nan(totals[0].value)) return;
        }
    }
}

// Only a NaN shows that a zero has met an infinity, so most sums of products never pay for that test.
INLINE void fold_share(const Arguments& a, const Place& kept, const Share& share, Total (&totals)[RESULTS]) {
    fold<LOADS_AHEAD, !IS_OPTIMISTIC>(a, kept, share, totals);
    bool has_nan = false;
    UNROLLED(r, RESULTS) has_nan |= is_nan(totals[r].value);
    if (IS_OPTIMISTIC && has_nan) {
        UNROLLED(r, RESULTS) totals[r] = Total();
        fold<1, true>(a, kept, share, totals);
    }
}

INLINE void run_team(const Arguments& a, Offset team) {
    Offset item = KEPT > 0 ? a.all_kept.divide(team) : team, layer = 0;
    if (item >= (Offset)(a.items * a.layers)) return;
    // With `REPAIRS`, the result is packed in the order of the teams, and only its NaNs are computed again.
    if (REPAIRS && !is_nan(((const T*)a.array[TARGET].values)[team])) return;
    Place place = {};
    advance<KEPT, ~0ull>(a.axis + MODES, team - item * (Offset)a.all_kept.len, place);

    u32 lane = threadIdx.x % LANES;
    Share share = {0, 1, lane % INNER_LANES, REDUCED > 0 ? (Offset)a.reduced : 1};
    bool is_partial = false, has_zeros = false;
    if (HAS_ROWS) {
        is_partial = item < a.rows.pieces;
        u32 owner = is_partial ? read(a.rows.owners + item) : 0;
        u32 row = is_partial ? read(a.rows.long_rows + owner) : item - a.rows.pieces;
        u32 begin = read(a.rows.starts + row), end = read(a.rows.starts + row + 1), most = a.rows.piece_len;
        has_zeros = REDUCTION != SUM && end - begin < a.rows.full_len;
        if (is_partial) begin += (item - read(a.rows.first_pieces + owner)) * most, end = min(end, begin + most);
        else if (end - begin > most) return;
        share.entry = begin + lane / INNER_LANES, share.entries_end = end;
        place.at[TARGET] += (is_partial ? item : a.rows.targets ? read(a.rows.targets + row) : row) * (Offset)a.array[TARGET].block;
    } else {
        if (REDUCED > 0 && a.layers > 1) {
            is_partial = true, layer = item / (Offset)a.items, item -= layer * (Offset)a.items;
            share.inner += layer * (Offset)a.span, share.inner_end = min(a.reduced, (layer + 1) * a.span);
            place.at[TARGET] += layer * (Offset)(a.items * a.array[TARGET].block);
        }
        share.entry = item, share.entries_end = item + 1;
        __builtin_assume(share.entry < share.entries_end);
        locate<TARGET, IN_ORDER, TARGET_MODES>(a, item, place);
    }

    Total totals[RESULTS];
    fold_share(a, place, share, totals);
    Pack<T, RESULTS> results, took_part;
    UNROLLED(r, RESULTS) {
        T value = totals[r].value;
        _Pragma("unroll") for (u32 distance = LANES / 2; distance > 0; distance /= 2) {
            value = combine(value, exchanged(team_mask(LANES), value, distance));
        }
        bool is_empty = CONDITIONS > 0 && !(LANES > 1 ? __any_sync(team_mask(LANES), totals[r].took_part) : totals[r].took_part);
        results.item[r] = is_empty ? constant(a, 0) : has_zeros ? combine(value, T(0)) : value;
        took_part.item[r] = T(!is_empty);
    }
    if (lane > 0) return;
    *(Pack<T, RESULTS>*)((is_partial ? a.partial : (T*)a.array[TARGET].values) + place.at[TARGET]) = results;
    if (CONDITIONS > 0 && is_partial) *(Pack<T, RESULTS>*)(a.took_part + place.at[TARGET]) = took_part;
}

KERNEL __launch_bounds__(THREADS) pass(CONSTANT Arguments a) {
    Offset first = blockIdx.x * (Offset)a.rounds * THREADS + threadIdx.x;
    _Pragma("unroll 1") for (u32 round = 0; round < (HAS_ROUNDS ? a.rounds : 1); round++) run_team(a, (first + round * THREADS) / LANES);
}
