// Strided loops over dense tensors.

constexpr int ITEMS = 4;
// The strides are those of the result and of two operands.
typedef Axes<3, 36> Loops;

// As `Map` in `dense.rs`.
enum { COPY, FINITE, ADD, DIVIDE, SCALE, PRUNE, COMPARE, COMPARE_NONZEROS,
       ABS, SQRT, RSQRT, EXP, LOG, TANH, RELU, NONZERO, SIGMOID };

// Adding zero turns a negative zero positive, as an absent entry is.
__device__ __noinline__ T function_of(u32 op, f64 x) {
    x += 0.0;
    switch (op) {
        case ABS: return fabs(x);
        case SQRT: return sqrt(x);
        case RSQRT: return 1 / sqrt(x);
        case EXP: return exp(x);
        case LOG: return log(x);
        case TANH: return tanh(x);
        case RELU: return x < 0 ? 0 : x;
        case SIGMOID: return (x < 0 ? exp(x) : 1.0) / (1 + exp(-fabs(x)));
        default: return x != 0;
    }
}

INLINE T mapped(u32 op, f64 number, T a, T b) {
    if (op == COPY) return a;
    if (op == FINITE) return isfinite(a) ? a : 0;
    if (op == ADD) return a + b;
    if (op == DIVIDE) return a == 0 ? 0 : a / (b + 0);
    if (op == SCALE) return times(a, (T)number);
    if (op == PRUNE) return fabs((f64)a) < number ? 0 : a;
    if (op == COMPARE || op == COMPARE_NONZEROS) {
        // The number has a bit for each relation in which the comparison holds, as in `comparison.rs`.
        u32 relation = a < b ? 1 : a == b ? 2 : a > b ? 4 : 8;
        return ((u32)number & relation) != 0 && (op == COMPARE || a != 0) ? 1 : 0;
    }
    // Here the number says whether zeros stay as they are.
    return number != 0 && a == 0 ? 0 : function_of(op, a);
}

// Loads a few points that lie `step` apart, so that their loads are in flight together. Those past `end` are zero.
INLINE void load(const Loops& loops, u64 first, u64 step, u64 end, const T* a, const T* b, u64 (&out)[ITEMS],
                 T (&x)[ITEMS], T (&y)[ITEMS]) {
    UNROLLED(k, ITEMS) {
        u64 at[3] = {};
        x[k] = y[k] = 0;
        if (first + k * step >= end) continue;
        loops.add_offsets(first + k * step, at);
        out[k] = at[0], x[k] = a[at[1]];
        if (b) y[k] = b[at[2]];
    }
}

// The result may be `a` itself.
KERNEL __launch_bounds__(THREADS) map(CONSTANT Loops loops, u64 op, f64 number, const T* a, const T* b, T* result) {
    u64 first = blockIdx.x * (u64)(ITEMS * THREADS) + threadIdx.x, out[ITEMS];
    T x[ITEMS], y[ITEMS];
    load(loops, first, THREADS, loops.volume, a, b, out, x, y);
    UNROLLED(k, ITEMS) if (first + k * THREADS < loops.volume) result[out[k]] = mapped(op, number, x[k], y[k]);
}

// Counts the values that are not zero, and those that are not finite.
KERNEL __launch_bounds__(THREADS) survey(CONSTANT Loops loops, const T* a, u64* counts) {
    u32 nonzero = 0, nonfinite = 0;
    u64 out[ITEMS], threads = gridDim.x * (u64)THREADS;
    T x[ITEMS], y[ITEMS];
    for (u64 first = THREAD; first < loops.volume; first += ITEMS * threads) {
        load(loops, first, threads, loops.volume, a, nullptr, out, x, y);
        UNROLLED(k, ITEMS) nonzero += x[k] != 0, nonfinite += !isfinite(x[k]);
    }
    block_exclusive_sum(nonzero, nonzero);
    if (threadIdx.x == 0) atomicAdd(counts, (u64)nonzero);
    if (nonfinite) atomicAdd(counts + 1, (u64)nonfinite);
}

// Sums of `a`, or of its products with `b`. A team of lanes takes one kept point and `span` of the summed ones, and the
// result has one layer for each span.
KERNEL __launch_bounds__(THREADS)
sum_products(CONSTANT Loops kept, CONSTANT Loops summed, u64 lanes, u64 span, const T* a, const T* b, T* result) {
    EACH(thread, (summed.volume + span - 1) / span * kept.volume * lanes) {
        u64 team = thread >> (__ffs(lanes) - 1), layer = span >= summed.volume ? 0 : team / kept.volume;
        u64 at[3] = {}, out[ITEMS], end = min(summed.volume, (layer + 1) * span);
        u32 lane = thread & (lanes - 1);
        kept.add_offsets(team - layer * kept.volume, at);
        T x[ITEMS], y[ITEMS];
        Compensated<T> own;
        for (u64 first = layer * span + lane; first < end; first += ITEMS * lanes) {
            load(summed, first, lanes, end, a + at[1], b ? b + at[2] : b, out, x, y);
            T few = 0;
            UNROLLED(k, ITEMS) few += b ? times(x[k], y[k]) : x[k];
            own.add(few);
        }
        T sum = team_sum(own.sum, lanes);
        if (lane == 0) result[layer * kept.volume + at[0]] = sum;
    }
}

// From the other real type.
KERNEL convert(u64 count, const void* values, T* converted) {
    EACH(at, count) converted[at] = sizeof(T) == 4 ? ((const f64*)values)[at] : ((const f32*)values)[at];
}
