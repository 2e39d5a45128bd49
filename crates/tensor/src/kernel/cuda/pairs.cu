// Packs dense tensors that are symmetric or antisymmetric in pairs of modes into triangles, and unpacks them.

// A loop over one mode, or over a pair of modes of one extent. The loops are those of the packed tensor, the fastest
// first, and the strides those of the whole one.
struct Loops {
    u64 count;
    struct { u64 extent, len, is_pair, is_antisymmetric, counts_twice, slow_stride, stride; } loop[16];
};

INLINE u32 take_digit(u64& position, u32 base) {
    u64 rest = position >> 32 ? position / base : (u32)position / base;
    u32 digit = position - rest * base;
    return position = rest, digit;
}

// A triangle has the pairs p >= q, or without the diagonal p > q, in row-major order. In a pair that `counts_twice`,
// each value off the diagonal stands for both of its places.
KERNEL pack(u64 count, CONSTANT Loops loops, const T* whole, T* packed) {
    EACH(at, count) {
        u64 position = at, offset = 0;
        T weight = T(1);
        for (u32 m = 0; m < loops.count; m++) {
            const auto& own = loops.loop[m];
            u32 q = take_digit(position, own.len), p = 0;
            if (own.is_pair) {
                p = (sqrt(8.0 * q + 1) - 1) / 2, q -= (u64)p * (p + 1) / 2, p += own.is_antisymmetric;
                if (own.counts_twice && p != q) weight = weight + weight;
            }
            offset += p * own.slow_stride + q * own.stride;
        }
        packed[at] = weight == T(1) ? whole[offset] : weight * whole[offset];
    }
}

// The whole tensor is packed in the order of the loops.
KERNEL unpack(u64 count, CONSTANT Loops loops, const T* packed, T* whole) {
    EACH(at, count) {
        u64 position = at, offset = 0, stride = 1;
        bool negates = false, is_zero = false;
        for (u32 m = 0; m < loops.count; m++) {
            const auto& own = loops.loop[m];
            u64 place = take_digit(position, own.extent);
            if (own.is_pair) {
                u64 p = take_digit(position, own.extent), q = place, row = max(p, q) - own.is_antisymmetric;
                negates ^= own.is_antisymmetric && p < q, is_zero |= own.is_antisymmetric && p == q;
                place = row * (row + 1) / 2 + min(p, q);
            }
            offset += place * stride, stride *= own.len;
        }
        whole[at] = is_zero ? T(0) : negates ? T(0) - packed[offset] : packed[offset];
    }
}
