// Packs an entry's coordinates into a 64-bit sort key as they are read. `key.rs` lays the key out.

// The most entries that one warp sorts in registers. Longer buckets are radix-sorted.
constexpr u32 LONGEST_BUCKET = 512;

struct Key {
    u64 modes;
    // Set to one more than a mode in which an index is out of range.
    u32* outside;
    struct { const u32* indices; u32 last, shift, number; } mode[16];
};

// The keys of some entries. With `MAY_LACK`, an entry may be NONE, and gets the key 0. An index out of range is
// reported and clamped.
template <bool MAY_LACK = true, int N> INLINE void load_keys(const Key& key, const u32 (&entries)[N], u64 (&keys)[N]) {
    u32 outside = 0;
    UNROLLED(k, N) keys[k] = 0;
    for (u32 m = 0; m < key.modes; m++) {
        u32 index[N], largest = 0, last = key.mode[m].last;
        UNROLLED(k, N) index[k] = MAY_LACK && entries[k] == NONE ? 0 : __ldg(key.mode[m].indices + entries[k]);
        UNROLLED(k, N) largest = max(largest, index[k]), keys[k] |= (u64)min(index[k], last) << key.mode[m].shift;
        if (largest > last) outside = key.mode[m].number + 1;
    }
    if (outside) *key.outside = outside;
}
