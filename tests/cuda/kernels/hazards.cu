// Each kernel is right, unless `faulty` is set. It runs on 64 threads, and x holds 0, 1, 2 and so on.
#define KERNEL(name) extern "C" __global__ void name(const float* x, float* y, bool faulty)

constexpr unsigned ALL = 0xffffffffu;

KERNEL(missing_barrier) {
    __shared__ float tile[64];
    tile[threadIdx.x] = x[63 - threadIdx.x];
    if (!faulty) __syncthreads();
    y[threadIdx.x] = tile[63 - threadIdx.x];
}

KERNEL(missing_second_barrier) {
    __shared__ float tile[64];
    tile[threadIdx.x] = x[63 - threadIdx.x];
    __syncthreads();
    y[threadIdx.x] = tile[63 - threadIdx.x];
    if (!faulty) __syncthreads();
    tile[threadIdx.x] = 0;
}

KERNEL(missing_warp_barrier) {
    __shared__ float tile[64];
    tile[threadIdx.x] = x[threadIdx.x ^ 1];
    if (!faulty) __syncwarp();
    y[threadIdx.x] = tile[threadIdx.x ^ 1];
}

template <class T> __device__ T unset_in_a_template(bool faulty) {
    __shared__ T unused[2][2], zero;
    if (threadIdx.x == 0 && !faulty) zero = 0;
    __syncthreads();
    return zero;
}

KERNEL(unset_shared) { y[threadIdx.x] = x[threadIdx.x] + unset_in_a_template<float>(faulty); }

KERNEL(unset_dynamic_shared) {
    extern __shared__ __align__(16) float tile[];
    if (!faulty) tile[threadIdx.x] = 0;
    y[threadIdx.x] = x[threadIdx.x] + tile[threadIdx.x];
}

KERNEL(early_return) {
    y[threadIdx.x] = x[threadIdx.x];
    if (faulty && threadIdx.x == 40) return;
    __syncthreads();
}

KERNEL(two_barriers) {
    y[threadIdx.x] = x[threadIdx.x];
    if (faulty && threadIdx.x < 32) {
        __syncthreads();
    } else {
        __syncthreads();
    }
}

KERNEL(lane_missing_from_shuffle) {
    float value = x[threadIdx.x];
    if (threadIdx.x % 32 < 16) value = __shfl_xor_sync(faulty ? ALL : 0xffffu, x[threadIdx.x ^ 1], 1);
    __syncthreads();
    y[threadIdx.x] = value;
}

KERNEL(caller_outside_mask) {
    y[threadIdx.x] = __shfl_xor_sync(faulty ? ALL << 2 : ALL, x[threadIdx.x ^ 1], 1);
}

KERNEL(source_outside_mask) {
    const unsigned half_warp = threadIdx.x % 32 < 16 ? 0xffffu : 0xffff0000u, distance = faulty ? 16 : 8;
    y[threadIdx.x] = __shfl_xor_sync(half_warp, x[threadIdx.x ^ distance], distance);
}

KERNEL(misaligned_load) {
    const float4 four = *reinterpret_cast<const float4*>(x + faulty);
    y[threadIdx.x] = x[threadIdx.x] + four.x;
}

KERNEL(misaligned_store) {
    if (threadIdx.x == 0) *reinterpret_cast<float2*>(y + faulty) = make_float2(0, 0);
    __syncthreads();
    y[threadIdx.x] = x[threadIdx.x];
}

KERNEL(shared_overrun) {
    __shared__ float tile[64];
    tile[threadIdx.x + faulty] = x[threadIdx.x];
    y[threadIdx.x] = tile[threadIdx.x];
}

KERNEL(dynamic_shared_overrun) {
    extern __shared__ float tile[];
    tile[threadIdx.x + faulty] = x[threadIdx.x];
    y[threadIdx.x] = tile[threadIdx.x];
}

KERNEL(too_much_shared) {
    if (faulty) {
        __shared__ volatile char all_there_is[48 * 1024];
        all_there_is[threadIdx.x] = 0;
    }
    y[threadIdx.x] = x[threadIdx.x];
}

KERNEL(null_pointer) {
    const float* volatile from = faulty ? nullptr : x;
    y[threadIdx.x] = from[threadIdx.x];
}

KERNEL(division_by_zero) {
    const volatile unsigned divisor = !faulty;
    y[threadIdx.x] = x[threadIdx.x / divisor];
}

KERNEL(endless_loop) {
    for (volatile unsigned i = 0; i < 4; i = i + !faulty) y[threadIdx.x] = x[threadIdx.x];
}

KERNEL(endless_barriers) {
    for (volatile unsigned i = 0; i < 4; i = i + !faulty) __syncthreads();
    y[threadIdx.x] = x[threadIdx.x];
}
