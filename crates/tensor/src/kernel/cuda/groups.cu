// Puts entries into buckets, and reads off the groups of a sorted list. An entry's bucket is its key without the `low`
// bits.

constexpr int ITEMS = 8, TILE = ITEMS * THREADS;

INLINE void tile_slots(u64 count, u32 (&slot)[ITEMS]) {
    UNROLLED(k, ITEMS) {
        slot[k] = blockIdx.x * TILE + k * THREADS + threadIdx.x;
        if (slot[k] >= count) slot[k] = NONE;
    }
}

// Estimates locality. Each warp takes 32 consecutive entries, and counts the groups of 8 buckets that they fall into.
KERNEL sample_spread(CONSTANT Key key, u64 low, u64 distance, u32* touched) {
    u32 entry[1] = {u32(THREAD / 32 * distance + LANE)};
    u64 keys[1];
    load_keys(key, entry, keys);
    u32 peers = __match_any_sync(WARP, u32(keys[0] >> low) / 8);
    u32 leaders = __ballot_sync(WARP, peers >> LANE == 1);
    if (LANE == 0) atomicAdd(touched, __popc(leaders));
}

// Takes a place in its bucket for each entry, with one atomic for all the lanes that share a bucket (warp aggregation).
// Without `order`, this only counts.
KERNEL __launch_bounds__(THREADS) fill_buckets(CONSTANT Key key, u64 count, u64 low, u32* next, u32* order) {
    u32 entry[ITEMS], peers[ITEMS], place[ITEMS];
    u64 keys[ITEMS];
    tile_slots(count, entry);
    load_keys(key, entry, keys);
    UNROLLED(k, ITEMS) {
        u32 bucket = entry[k] == NONE ? NONE : keys[k] >> low;
        peers[k] = __match_any_sync(WARP, bucket);
        place[k] = 0;
        if (bucket == NONE || peers[k] >> LANE != 1) continue;
        if (order) place[k] = atomicAdd(next + bucket, __popc(peers[k]));
        else atomicAdd(next + bucket, __popc(peers[k]));
    }
    if (!order) return;
    UNROLLED(k, ITEMS) {
        u32 first = __shfl_sync(WARP, place[k], 31 - __clz(peers[k]));
        if (entry[k] != NONE) order[first + __popc(peers[k] & lanes_below())] = entry[k];
    }
}

KERNEL mark_long(u64 count, u32* bits, CONSTANT Key key, u64 low, const u32* starts) {
    mark_where(count, bits, [&](u64 at) {
        u32 entry[1] = {u32(at)};
        u64 keys[1];
        load_keys(key, entry, keys);
        return starts[(keys[0] >> low) + 1] - starts[keys[0] >> low] > LONGEST_BUCKET;
    });
}

KERNEL mark_heads(u64 count, u32* bits, const u64* keys) {
    mark_where(count, bits, [&](u64 at) { return at == 0 || keys[at] != keys[at - 1]; });
}

// One mode's index for each sorted entry: from the sorted keys if they were kept, and otherwise through `order`.
struct SortedMode {
    const u64* keys;
    u64 shift, mask;
    const u32 *order, *indices;
    INLINE u32 at(u32 slot) const { return keys ? keys[slot] >> shift & mask : indices[order[slot]]; }
};

KERNEL __launch_bounds__(THREADS) first_indices(Marks heads, u64 count, SortedMode mode, u32* firsts) {
    u32 slot[ITEMS], index[ITEMS];
    tile_slots(count, slot);
    if (mode.keys) {
        UNROLLED(k, ITEMS) if (slot[k] != NONE) index[k] = mode.keys[slot[k]] >> mode.shift & mode.mask;
    } else {
        UNROLLED(k, ITEMS) if (slot[k] != NONE) index[k] = mode.order[slot[k]];
        UNROLLED(k, ITEMS) if (slot[k] != NONE) index[k] = mode.indices[index[k]];
    }
    UNROLLED(k, ITEMS) if (slot[k] != NONE && heads.has(slot[k])) firsts[heads.rank(slot[k])] = index[k];
}

// For each index of the first mode, and its extent, the groups that come before. Buckets, if any, narrow the search.
KERNEL first_mode_offsets(Marks heads, u64 count, SortedMode mode, u64 extent, const u32* starts, u64 low, u32* offsets) {
    EACH(index, extent + 1) {
        u32 begin = index == extent ? count : 0, end = count;
        if (starts && index < extent) {
            u64 key = index << mode.shift;
            begin = starts[key >> low];
            end = key >> low << low == key ? begin : starts[(key >> low) + 1];
        }
        while (begin < end) {
            u32 middle = (begin + end) / 2;
            if (mode.at(middle) < index) begin = middle + 1; else end = middle;
        }
        offsets[index] = heads.rank(begin);
    }
}

KERNEL group_starts(Marks heads, u64 count, u32* starts) {
    EACH(slot, count + 1) if (slot == count || heads.has(slot)) starts[heads.rank(slot)] = slot;
}

KERNEL group_numbers(Marks heads, u64 count, const u32* order, u32* numbers) {
    EACH(slot, count) numbers[order[slot]] = heads.rank(slot + 1) - 1;
}
