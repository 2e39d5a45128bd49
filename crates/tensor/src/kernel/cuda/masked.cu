// A product of two sparse matrices at the entries of a third.

// Rows with rising columns.
struct Csr {
    const u32 *offsets, *columns;
    const T* values;
};

// A team takes an entry of the mask. It shares out the shorter of the two rows, and searches the longer.
KERNEL masked_product(u64 count, const u32* rows, const u32* columns, const T* mask, Csr a, Csr b, u64 lanes, T* products) {
    u64 entry = THREAD / lanes;
    if (entry >= count) return;
    u32 own = rows[entry], other = columns[entry], lane = threadIdx.x % lanes;
    bool swaps = a.offsets[own + 1] - a.offsets[own] > b.offsets[other + 1] - b.offsets[other];
    Csr shorter = swaps ? b : a, longer = swaps ? a : b;
    if (swaps) own = columns[entry], other = rows[entry];
    u32 found = longer.offsets[other], end = longer.offsets[other + 1];
    Compensated<T> total;
    for (u32 at = shorter.offsets[own] + lane; at < shorter.offsets[own + 1] && found < end; at += lanes) {
        found = lower_bound(longer.columns, found, end, shorter.columns[at]);
        if (found < end && longer.columns[found] == shorter.columns[at]) {
            total.add(times(mask[entry], times(shorter.values[at], longer.values[found])));
        }
    }
    T sum = team_sum(total.sum, lanes);
    if (lane == 0) products[entry] = sum;
}
