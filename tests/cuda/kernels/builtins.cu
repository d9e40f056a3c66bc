// Kernels that show what the built-in names do, and what reaches a kernel from its launch.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr unsigned ALL = 0xffffffffu;

// Twelve numbers for each thread, in the order of their indices.
extern "C" __global__ void coordinates(unsigned* out) {
    const unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    const unsigned seen[12] = {blockIdx.z, blockIdx.y, blockIdx.x, threadIdx.z, threadIdx.y, threadIdx.x,
                               gridDim.z,  gridDim.y,  gridDim.x,  blockDim.z,  blockDim.y,  blockDim.x};
    out += 12 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
    for (int k = 0; k < 12; ++k) out[k] = seen[k];
}

extern "C" __global__ void shuffles(double* out, int width) {
    const double own = threadIdx.x + 0.5;
    out += threadIdx.x;
    out[0] = __shfl_sync(ALL, own, 35, width);
    out[64] = __shfl_up_sync(ALL, own, 3, width);
    out[128] = __shfl_down_sync(ALL, own, 3, width);
    out[192] = __shfl_xor_sync(ALL, own, 9, width);
}

extern "C" __global__ void votes(unsigned* out) {
    out += 6 * threadIdx.x;
    out[0] = __ballot_sync(ALL, threadIdx.x % 32 < 3 || threadIdx.x == 63);
    out[1] = __any_sync(ALL, threadIdx.x == 5) != 0;
    out[2] = __all_sync(ALL, threadIdx.x != 5) != 0;
    out[3] = __syncthreads_count(threadIdx.x % 2);
    out[4] = __syncthreads_or(threadIdx.x == 5) != 0;
    out[5] = __syncthreads_and(threadIdx.x != 5) != 0;
}

extern "C" __global__ void arrivals(int* order, int* arrived) {
    order[atomicAdd(arrived, 1)] = blockIdx.x * blockDim.x + threadIdx.x;
}

extern "C" __global__ void __launch_bounds__(64) arguments(
    double* out, const STORAGE* array, bool flag, int small, long long large, float single, double wide) {
    const double seen[7] = {array ? float(array[1]) : -1, double(flag), double(small),          double(large),
                            single,                       wide,         double(sizeof(STORAGE))};
    for (int k = 0; k < 7; ++k) out[k] = seen[k];
}

struct Oversized {
    char bytes[4096];
};

extern "C" __global__ void oversized(char* out, Oversized table) { *out = table.bytes[0]; }
