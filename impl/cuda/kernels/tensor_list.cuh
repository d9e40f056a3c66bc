// One launch over many tensors. Each is cut into chunks, and each block takes one chunk.
#pragma once

#include "common.cuh"

constexpr int LIST_THREADS = 256;

// A row of the table that lists.py uploads. The operands of a tensor are dense and equally long.
template <int OPERANDS> struct ListEntry {
    Index first_chunk;
    Index size;
    void* operand[OPERANDS];
};

struct Chunk {
    int tensor;
    Index start, stop;
};

template <int OPERANDS>
__device__ inline Chunk own_chunk(const ListEntry<OPERANDS>* list, int tensors, Index chunk_size) {
    // The last tensor that starts at or before this block. That passes over the empty ones.
    int low = 0, high = tensors - 1;
    while (low < high) {
        const int middle = low + (high - low + 1) / 2;
        if (list[middle].first_chunk <= blockIdx.x) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    const Index start = (blockIdx.x - list[low].first_chunk) * chunk_size;
    return {low, start, min(start + chunk_size, list[low].size)};
}

template <int OPERANDS> __device__ inline bool all_aligned(const ListEntry<OPERANDS>& entry) {
    bool aligned = true;
#pragma unroll
    for (int k = 0; k < OPERANDS; ++k) aligned &= is_aligned(entry.operand[k]);
    return aligned;
}

// Calls work.at<N>(i) for this thread's share of the chunk: whole vectors if allowed, then single elements.
// A chunk starts at a multiple of VECTOR, so its vectors are aligned if its tensor is.
template <class Work> __device__ inline void sweep(const Chunk& chunk, bool in_vectors, Work& work) {
    const Index tail = in_vectors ? chunk.stop - (chunk.stop - chunk.start) % VECTOR : chunk.start;
    for (Index i = chunk.start + threadIdx.x * VECTOR; i < tail; i += blockDim.x * VECTOR) {
        work.template at<VECTOR>(i);
    }
    for (Index i = tail + threadIdx.x; i < chunk.stop; i += blockDim.x) work.template at<1>(i);
}
