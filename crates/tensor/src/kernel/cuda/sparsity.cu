// Kernels on the coordinates of entries: their order, their rows, and where they lie among other entries.

// Some modes of a list, compared in turn.
struct Modes {
    u64 count;
    struct { const u32* indices; u64 extent; } mode[65];

    // Below, at or above zero, as an entry comes before, with or after one of another list.
    INLINE int compare(u32 entry, const Modes& others, u32 other) const {
        for (u32 m = 0; m < count; m++) {
            u32 x = mode[m].indices[entry], y = others.mode[m].indices[other];
            if (x != y) return x < y ? -1 : 1;
        }
        return 0;
    }

    INLINE u64 flat(u32 entry) const {
        u64 position = 0;
        for (u32 m = 0; m < count; m++) position = position * mode[m].extent + mode[m].indices[entry];
        return position;
    }
};

// The first of `len` positions that fails a test, which all later ones fail too.
template <class Test> INLINE u32 partition_point(u32 len, Test test) {
    u32 begin = 0;
    while (begin < len) {
        u32 middle = (begin + len) / 2;
        if (test(middle)) begin = middle + 1; else len = middle;
    }
    return begin;
}

// Sets the first flag if an entry comes before the one ahead of it, and the second if it equals that.
KERNEL check_order(u64 count, CONSTANT Modes modes, u32* flags) {
    EACH(at, count - 1) {
        int order = modes.compare(at, modes, at + 1);
        if (order >= 0) flags[order == 0] = 1;
    }
}

KERNEL mark_changes(u64 count, u32* bits, CONSTANT Modes modes) {
    mark_where(count, bits, [&](u64 at) { return at == 0 || modes.compare(at, modes, at - 1) != 0; });
}

// For each point of the modes, and one more, the sorted entries that come before it.
KERNEL row_starts(u64 count, CONSTANT Modes modes, u64 len, u32* starts) {
    EACH(row, count) starts[row] = partition_point(len, [&](u32 at) { return modes.flat(at) < row; });
}

// Where each wanted entry lies among `len` sorted ones, or NONE. `order` maps their places to their positions.
KERNEL search(u64 count, CONSTANT Modes wanted, CONSTANT Modes held, u64 len, const u32* order, u32* positions) {
    EACH(entry, count) {
        u32 place = partition_point(len, [&](u32 at) { return held.compare(at, wanted, entry) < 0; });
        positions[entry] = place == len || held.compare(place, wanted, entry) != 0 ? NONE : order ? order[place] : place;
    }
}

// For each wanted entry, the first and the number of the sorted ones that equal it.
KERNEL equal_ranges(u64 count, CONSTANT Modes wanted, CONSTANT Modes held, u64 len, u32* firsts, u32* counts, u64* total) {
    u64 own = 0;
    EACH(entry, count) {
        firsts[entry] = partition_point(len, [&](u32 at) { return held.compare(at, wanted, entry) < 0; });
        own += counts[entry] = partition_point(len, [&](u32 at) { return held.compare(at, wanted, entry) <= 0; }) - firsts[entry];
    }
    own = team_sum(own, 32);
    if (LANE == 0) atomicAdd(total, own);
}

// For each pair of a join, its place within the range of the entry that owns it.
KERNEL partners(u64 count, const u32* owners, const u32* offsets, const u32* firsts, u32* places) {
    EACH(at, count) places[at] = firsts[owners[at]] + at - offsets[owners[at]];
}

KERNEL mark_long_rows(u64 count, u32* bits, const u32* starts, u64 most) {
    mark_where(count, bits, [&](u64 row) { return starts[row + 1] - starts[row] > most; });
}

// The last count is left for a scan to fill.
KERNEL count_pieces(u64 count, const u32* rows, const u32* starts, u64 most, u32* pieces) {
    EACH(at, count - 1) pieces[at] = (starts[rows[at] + 1] - starts[rows[at]] + most - 1) / most;
}

// Copies signed indices of `size` bytes, and sets `fault` if one is outside `extent`. Offsets must also rise from zero
// to the last value below it.
KERNEL narrow(u64 count, const void* wide, u64 size, u64 extent, u64 are_offsets, u32* fault, u32* indices) {
    auto index = [&](u64 at) -> u64 { return size == 4 ? ((const i32*)wide)[at] : ((const i64*)wide)[at]; };
    EACH(at, count) {
        u64 own = index(at), next = at + 1 < count ? index(at + 1) : extent - 1;
        bool is_misplaced = own > next || (at == 0 && own != 0) || (at + 1 == count && own != next);
        if (own >= extent || (are_offsets && is_misplaced)) *fault = 1;
        indices[at] = own;
    }
}

KERNEL widen(u64 count, const u32* indices, i64* wide) {
    EACH(at, count) wide[at] = indices[at];
}
