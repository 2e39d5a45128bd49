// What every module starts with. Blocks are whole warps, and every integer that the host passes is a u64.

typedef unsigned char u8;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__
// Lets a kernel index the arrays of a parameter where they lie.
#define CONSTANT const __grid_constant__

#define THREAD (blockIdx.x * (u64)blockDim.x + threadIdx.x)
#define LANE (threadIdx.x % 32)
#define EACH(i, count) for (u64 i = THREAD; i < (count); i += gridDim.x * (u64)blockDim.x)
#define UNROLLED(k, count) _Pragma("unroll") for (int k = 0; k < (count); k++)

constexpr u32 WARP = ~0u;
