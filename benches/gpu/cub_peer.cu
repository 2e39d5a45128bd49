// Assembly by CUB: pack keys of as few bits as will do, sort them with their values, and add neighbours.
#include <cub/cub.cuh>

typedef unsigned long long u64;

__global__ void pack(int count, const int *rows, const int *columns, int bits, u64 *keys) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < count) keys[at] = (u64)rows[at] << bits | columns[at];
}

// `keys`, `sorted_keys`, `sorted_values` and `sums` have room for `count` items. The distinct keys end up in `keys`.
extern "C" int pack_keys(int count, const int *rows, const int *columns, int bits, u64 *keys) {
    pack<<<(count + 255) / 256, 256>>>(count, rows, columns, bits, keys);
    return cudaGetLastError();
}

extern "C" int sort_and_reduce(int count, int bits, u64 *keys, const double *values, u64 *sorted_keys,
                               double *sorted_values, double *sums, int *distinct, void *workspace, size_t bytes) {
    int status = cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, sorted_keys, values, sorted_values, count, 0,
                                                 2 * bits);
    return status ? status
                  : cub::DeviceReduce::ReduceByKey(workspace, bytes, sorted_keys, keys, sorted_values, sums, distinct,
                                                   cuda::std::plus<>(), count);
}
