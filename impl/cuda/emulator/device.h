// The part of CUDA C++ that g++ lacks. It is included before a kernel file.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <vector_functions.h>

#include "scheduler.h"
#include "signature.h"

// These three survive the preprocessor, for translate.py to rewrite.
#undef __global__
#undef __shared__
#undef __launch_bounds__
#define __launch_bounds__(threads, ...) @threads@

#undef __device__
#undef __host__
#undef __constant__
#undef __forceinline__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline

static const emulator::Index &threadIdx = emulator::thread_index, &blockIdx = emulator::block_index;
static const emulator::Index &blockDim = emulator::block_size, &gridDim = emulator::grid_size;
constexpr int warpSize = emulator::WARP;

namespace emulator {

// Stands beside a shared variable. The first thread of each block to pass it has the variable poisoned.
struct SharedOnce {
    template <class... T> void claim(T&... variables) {
        if (serial == block_serial) return;
        serial = block_serial;
        (claim_shared(&variables, sizeof variables), ...);
    }

    uint64_t serial;
};

inline unsigned lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % WARP;
}

template <class To, class From> To same_bits(From from) {
    To to{};
    memcpy(static_cast<void*>(&to), &from, sizeof(From) < sizeof(To) ? sizeof(From) : sizeof(To));
    return to;
}

// Lanes form segments of `width`. `offset` counts within one; outside it, a lane keeps its value.
template <class T> T shuffle(unsigned mask, T value, int offset, int width, Site site) {
    static_assert(KIND<T> != 'V', "CUDA shuffles only numbers");
    const unsigned source = offset < 0 || offset >= width ? lane() : (lane() & -width) + offset;
    return same_bits<T>(exchange(mask, same_bits<uint64_t>(value), source, site));
}

}  // namespace emulator

#define CALLER emulator::Site site = {__builtin_FILE(), __builtin_LINE()}

inline void __syncthreads(CALLER) { emulator::barrier(false, site); }
inline int __syncthreads_count(int vote, CALLER) { return emulator::barrier(vote, site); }
inline int __syncthreads_or(int vote, CALLER) { return emulator::barrier(vote, site) != 0; }
inline int __syncthreads_and(int vote, CALLER) { return emulator::barrier(!vote, site) == 0; }

inline unsigned __ballot_sync(unsigned mask, int vote, CALLER) {
    return emulator::exchange(mask, vote != 0, emulator::BALLOT, site);
}
inline int __any_sync(unsigned mask, int vote, CALLER) { return __ballot_sync(mask, vote, site) != 0; }
inline int __all_sync(unsigned mask, int vote, CALLER) { return __ballot_sync(mask, vote, site) == mask; }
inline void __syncwarp(unsigned mask = ~0u, CALLER) { __ballot_sync(mask, 0, site); }

template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = warpSize, CALLER) {
    return emulator::shuffle(mask, value, source & (width - 1), width, site);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize, CALLER) {
    return emulator::shuffle(mask, value, (emulator::lane() & (width - 1)) - delta % warpSize, width, site);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize, CALLER) {
    return emulator::shuffle(mask, value, (emulator::lane() & (width - 1)) + delta % warpSize, width, site);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = warpSize, CALLER) {
    // Unlike the others, it may read an earlier segment.
    const unsigned own = emulator::lane(), partner = (own ^ flipped) % warpSize;
    return emulator::shuffle(mask, value, partner > (own | (width - 1)) ? own : partner, warpSize, site);
}

#undef CALLER

// One thread runs at a time, so plain accesses are already atomic and ordered.
inline void __threadfence() {}
inline void __threadfence_block() {}

#define ATOMIC(name, result)                                             \
    template <class T> T name(T* address, std::common_type_t<T> value) { \
        const T old = *address;                                          \
        *address = result;                                               \
        return old;                                                      \
    }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicExch, value)
ATOMIC(atomicMax, old > value ? old : value)
ATOMIC(atomicMin, old < value ? old : value)
ATOMIC(atomicOr, old | value)
#undef ATOMIC

template <class T> T __ldg(const T* address) { return *address; }

// For floats these are fmin and fmax, which prefer a number to NaN.
template <class A, class B, class T = std::common_type_t<A, B>> T min(A a, B b) {
    return T(a) < T(b) || b != b ? a : b;
}
template <class A, class B, class T = std::common_type_t<A, B>> T max(A a, B b) {
    return T(a) > T(b) || b != b ? a : b;
}

// Newer C libraries declare these names too.
#define rsqrt emulated_rsqrt
#define rsqrtf emulated_rsqrt
inline float emulated_rsqrt(float x) { return 1 / sqrt(double(x)); }
inline double emulated_rsqrt(double x) { return 1 / sqrt(x); }

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }

inline int __float_as_int(float x) { return emulator::same_bits<int>(x); }
inline unsigned __float_as_uint(float x) { return emulator::same_bits<unsigned>(x); }
inline float __int_as_float(int x) { return emulator::same_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return emulator::same_bits<float>(x); }
inline long long __double_as_longlong(double x) { return emulator::same_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return emulator::same_bits<double>(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline void __trap() { __builtin_trap(); }
