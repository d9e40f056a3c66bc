// What a kernel file and the scheduler know of each other.
#pragma once
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
namespace emulator {

constexpr unsigned WARP = 32;

struct Index {
    unsigned x, y, z;
};

struct Site {
    const char* file;
    int line;
};

struct Kernel {
    void (*run)(const uint64_t* arguments);
    const char* signature;  // see `Parameter` in signature.h
    size_t parameter_bytes;
    size_t max_threads;
};

extern Index thread_index, block_index, block_size, grid_size;
extern uint64_t block_serial;  // differs for every block that this process runs
extern void* dynamic_shared;

// Waits for the whole block. Returns how many of its threads passed true.
unsigned barrier(bool vote, Site site);

// Waits for the lanes in `mask`. Returns the `bits` of lane `source`, or with BALLOT a bit for each lane.
constexpr unsigned BALLOT = WARP;
uint64_t exchange(unsigned mask, uint64_t bits, unsigned source, Site site);

// Poisons a shared variable, and counts it against the block's limit.
void claim_shared(const volatile void* variable, size_t bytes);

}  // namespace emulator
#pragma GCC visibility pop
