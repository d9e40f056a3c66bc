// Divides gradients by the loss scale in place, and reports any NaN or infinity among them.
#include "tensor_list.cuh"

struct Unscale {
    Storage* grad;
    Accumulator scale;
    bool all_finite;

    template <int N> __device__ void at(Index i) {
        Accumulator g[N];
        load(grad + i, g);
#pragma unroll
        for (int k = 0; k < N; ++k) {
            all_finite &= isfinite(g[k]);
            g[k] /= scale;  // a reciprocal would round twice, unless the scale is a power of 2
        }
        store(grad + i, g);
    }
};

// `found_inf` is only ever set, so threads need no atomic, and several launches can share it.
extern "C" __global__ void __launch_bounds__(LIST_THREADS) check_finite_and_unscale(
    const ListEntry<1>* list, int tensors, Index chunk_size, const Accumulator* scale, bool* found_inf) {
    const Chunk chunk = own_chunk(list, tensors, chunk_size);
    const ListEntry<1> entry = list[chunk.tensor];
    Unscale work = {static_cast<Storage*>(entry.operand[0]), *scale, true};
    sweep(chunk, all_aligned(entry), work);
    if (!work.all_finite) *found_inf = true;
}
