// What every kernel shares: the number types, loads and stores, and reductions across threads.
// Each .cu file is compiled once per dtype, with -DSTORAGE=double, float, __half or __nv_bfloat16.
// NVRTC has no standard library, so nothing here may include one.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <class T> struct AccumulatorOf { using type = float; };
template <> struct AccumulatorOf<double> { using type = double; };

using Storage = STORAGE;
using Accumulator = AccumulatorOf<Storage>::type;
using Index = long long;  // np.int64 at the launch

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

// ---- Conversions ----

__device__ inline double widen(double value) { return value; }
__device__ inline float widen(float value) { return value; }
__device__ inline float widen(__half value) { return __half2float(value); }
__device__ inline float widen(__nv_bfloat16 value) { return __bfloat162float(value); }

// Rounds once, to nearest even.
template <class T> __device__ inline T narrow(typename AccumulatorOf<T>::type value) { return value; }
template <> __device__ inline __half narrow<__half>(float value) { return __float2half_rn(value); }
template <> __device__ inline __nv_bfloat16 narrow<__nv_bfloat16>(float value) {
    return __float2bfloat16_rn(value);
}

// ---- Loads and stores ----

constexpr int VECTOR_BYTES = 16;
constexpr int VECTOR = VECTOR_BYTES / sizeof(Storage);  // elements of Storage in one vector

// The alignment is what lets the compiler move a pack in one instruction, or two for 32 bytes.
template <class T, int N>
struct alignas(sizeof(T) * N < VECTOR_BYTES ? sizeof(T) * N : VECTOR_BYTES) Pack {
    T element[N];
};

__device__ inline bool is_aligned(const void* address) {
    return reinterpret_cast<unsigned long long>(address) % VECTOR_BYTES == 0;
}

template <class T> __device__ inline typename AccumulatorOf<T>::type load(const T* from) {
    return widen(*from);
}

template <class T> __device__ inline void store(T* to, typename AccumulatorOf<T>::type value) {
    *to = narrow<T>(value);
}

// N consecutive elements. The address must be aligned as Pack<T, N> is, or the card faults.
template <class T, int N>
__device__ inline void load(const T* from, typename AccumulatorOf<T>::type (&values)[N]) {
    const Pack<T, N> pack = *reinterpret_cast<const Pack<T, N>*>(from);
#pragma unroll
    for (int k = 0; k < N; ++k) values[k] = widen(pack.element[k]);
}

template <class T, int N>
__device__ inline void store(T* to, const typename AccumulatorOf<T>::type (&values)[N]) {
    Pack<T, N> pack;
#pragma unroll
    for (int k = 0; k < N; ++k) pack.element[k] = narrow<T>(values[k]);
    *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

// ---- Reductions ----
// Blocks are one-dimensional and hold whole warps. Every thread must call, and every thread gets the result.
// The order is fixed, so the bits are the same on every run.

// A struct takes part in reductions by overloading this.
template <class T> __device__ inline T shuffle_xor(T value, int lane_mask) {
    return __shfl_xor_sync(ALL_LANES, value, lane_mask);
}

struct Add {
    template <class T> __device__ T operator()(T a, T b) const { return a + b; }
};

// `merge` must give the same bits for (a, b) as for (b, a), or the lanes end with different results.
// With a `width` below 32, which must be a power of two, each run of that many lanes is reduced by itself.
template <class T, class Merge> __device__ inline T warp_reduce(T value, Merge merge, int width = WARP) {
    for (int distance = width / 2; distance > 0; distance /= 2) {
        value = merge(value, shuffle_xor(value, distance));
    }
    return value;
}

// T must have no constructor, as it lives in shared memory.
template <class T, class Merge> __device__ inline T block_reduce(T value, Merge merge) {
    __shared__ T of_warp[WARP];
    value = warp_reduce(value, merge);
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; ++warp) value = merge(value, of_warp[warp]);
    __syncthreads();  // the next reduction writes to the same memory
    return value;
}
