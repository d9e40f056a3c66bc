// The unit of work of one thread: up to a vector's worth of consecutive elements.
#pragma once

#include "common.cuh"

// A loop over a chunk's slots. Unrolled, it keeps every per-slot array in registers.
#define FOR_EACH_SLOT(k) _Pragma("unroll") for (int k = 0; k < VECTOR; ++k)

struct Chunk {
    Index at;   // of the first element
    int count;  // less than VECTOR only at the ends of a row
};

struct Values {
    Accumulator slot[VECTOR];

    __device__ Accumulator& operator[](int k) { return slot[k]; }
    __device__ Accumulator operator[](int k) const { return slot[k]; }
};

template <class T> __device__ inline T lesser(T a, T b) { return b < a ? b : a; }
template <class T> __device__ inline T greater(T a, T b) { return b > a ? b : a; }

__device__ inline Values repeated(Accumulator value) {
    Values values;
    FOR_EACH_SLOT(k) values[k] = value;
    return values;
}

// Alignment is tested for each operand by itself, so one that is misaligned does not slow the others.
template <class T> __device__ inline Values read(const T* array, Chunk chunk, Accumulator padding = 0) {
    const T* from = array + chunk.at;
    Values values;
    if (chunk.count == VECTOR && is_aligned(from)) {
        load(from, values.slot);
    } else {
        FOR_EACH_SLOT(k) values[k] = k < chunk.count ? load(from + k) : padding;
    }
    return values;
}

__device__ inline void write(Storage* array, Chunk chunk, const Values& values) {
    Storage* to = array + chunk.at;
    if (chunk.count == VECTOR && is_aligned(to)) {
        store(to, values.slot);
    } else {
        FOR_EACH_SLOT(k) if (k < chunk.count) store(to + k, values[k]);
    }
}

// A line that is split across blocks takes two launches of one kernel: the first leaves a partial result
// for each piece, and in the second every piece merges those and writes its share of the output.
enum Stage { WHOLE = 0, PARTIALS = 1, FINISH = 2 };
