// Kernels on a packed array of values, of any element type.

// Counts the values that are not zero, and those that are not finite.
KERNEL __launch_bounds__(THREADS) survey(u64 count, const T* values, u64* counts) {
    u32 nonzero = 0, nonfinite = 0;
    _Pragma("unroll 4") EACH(at, count) nonzero += values[at] != T(0), nonfinite += !is_finite(values[at]);
    block_exclusive_sum(nonzero, nonzero);
    if (threadIdx.x == 0) atomicAdd(counts, (u64)nonzero);
    if (nonfinite) atomicAdd(counts + 1, (u64)nonfinite);
}

// Marks the values that are neither zero nor of a magnitude below `least`. NaN is marked.
KERNEL mark_significant(u64 count, u32* bits, const T* values, f64 least) {
    mark_where(count, bits, [&](u64 at) { return values[at] != T(0) && !(magnitude(values[at]) < least); });
}

KERNEL zero_below(u64 count, const T* values, f64 least, T* pruned) {
    EACH(at, count) pruned[at] = magnitude(values[at]) < least ? T(0) : values[at];
}

KERNEL keep_marked(Marks marks, u64 count, const T* items, T* kept) {
    EACH(at, count) if (marks.has(at)) kept[marks.rank(at)] = items[at];
}

KERNEL gather(u64 count, const T* items, const u32* positions, T* gathered) {
    EACH(at, count) gathered[at] = items[positions[at]];
}
