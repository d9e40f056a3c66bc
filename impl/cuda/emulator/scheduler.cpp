// Runs a grid, one block at a time. A warp runs as far as it can before the next one starts, which is the
// widest skew that a card allows, and so shows a missing barrier best.
#include "scheduler.h"

#include <string.h>
#include <sys/mman.h>

#include "faults.h"
#include "fiber.h"

namespace emulator {

Index thread_index, block_index, block_size, grid_size;
uint64_t block_serial;
void* dynamic_shared;

namespace {

constexpr unsigned MAX_THREADS = 1024;
constexpr size_t MAX_SHARED = 48 * 1024;
constexpr size_t GUARD = 64 * 1024;  // a multiple of every page size
constexpr size_t STACK = 128 * 1024;

enum class State { UNSTARTED, READY, AT_BARRIER, AT_EXCHANGE, FINISHED };

struct Thread {
    Context context;
    State state;
    Index index;
    unsigned stack;
    Site site;
    unsigned mask, source;
    uint64_t sent, received;
};

Thread threads[MAX_THREADS];
Thread* running;
Context scheduler;
const Kernel* kernel;
const uint64_t* arguments;

char* stacks;
unsigned free_stacks[MAX_THREADS], free_count;  // the last one freed is reused first, while it is in cache

char* shared_end;
size_t shared_bytes;
int poison;
uint64_t random_state;

uint64_t random_below(uint64_t bound) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 33) % bound;
}

// Visits 0 to count − 1 once each, from a random start, in a random direction.
struct Tour {
    explicit Tour(uint64_t count)
        : count(count), at(random_below(count)), step(random_below(2) ? 1 : count - 1) {}

    uint64_t next() {
        at += step;
        if (at >= count) at -= count;
        return at;
    }

    uint64_t count, at, step;
};

Index unflatten(uint64_t flat, Index size) {
    return {unsigned(flat % size.x), unsigned(flat / size.x % size.y), unsigned(flat / size.x / size.y)};
}

// Stacks and dynamic shared memory lie between pages that cannot be touched.
bool map_memory() {
    constexpr size_t SLOT = GUARD + STACK;
    void* all =
        mmap(nullptr, (MAX_THREADS + 1) * SLOT + GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (all == MAP_FAILED) return false;
    char* first = static_cast<char*>(all) + GUARD;
    for (unsigned slot = 0; slot <= MAX_THREADS; ++slot)
        if (mprotect(first + slot * SLOT, STACK, PROT_READ | PROT_WRITE)) return false;
    stacks = first;
    shared_end = first + MAX_THREADS * SLOT + STACK;
    return true;
}

void suspend(State state) {
    running->state = state;
    switch_context(&running->context, &scheduler);
}

void thread_main() {
    kernel->run(arguments);
    free_stacks[free_count++] = running->stack;
    suspend(State::FINISHED);
}

void resume(Thread& thread) {
    if (thread.state == State::UNSTARTED) {
        thread.stack = free_stacks[--free_count];
        // Tops that were a whole number of pages apart would all compete for one set of the cache.
        const size_t stagger = thread.stack % 61 * 320;
        prepare_context(&thread.context, stacks + thread.stack * (GUARD + STACK), STACK - stagger,
                        thread_main);
    }
    running = &thread;
    thread_index = thread.index;
    switch_context(&scheduler, &thread.context);
}

bool same(Site a, Site b) { return a.line == b.line && (a.file == b.file || !strcmp(a.file, b.file)); }

// The lanes of the mask of `first` that are not waiting in the same exchange.
unsigned absent_lanes(const Thread* lanes, unsigned count, const Thread& first) {
    unsigned present = 0;
    for (unsigned lane = 0; lane < count; ++lane) {
        const Thread& other = lanes[lane];
        if (other.state == State::AT_EXCHANGE && other.mask == first.mask && same(other.site, first.site))
            present |= 1u << lane;
    }
    return first.mask & ~present;
}

void deliver(Thread* lanes, unsigned mask) {
    unsigned ballot = 0;
    for (unsigned lane = 0; lane < WARP; ++lane)
        if (mask >> lane & 1 && lanes[lane].sent) ballot |= 1u << lane;
    for (unsigned lane = 0; lane < WARP; ++lane) {
        if (!(mask >> lane & 1)) continue;
        Thread& thread = lanes[lane];
        thread.received = thread.source == BALLOT ? ballot : lanes[thread.source].sent;
        thread.state = State::READY;
    }
}

// Completes each exchange whose lanes have all arrived, and says whether there was one.
bool complete_exchanges(Thread* lanes, unsigned count) {
    const Thread* stuck = nullptr;
    bool completed = false;
    for (unsigned lane = 0; lane < count; ++lane) {
        if (lanes[lane].state != State::AT_EXCHANGE) continue;
        if (absent_lanes(lanes, count, lanes[lane])) {
            stuck = &lanes[lane];
        } else {
            deliver(lanes, lanes[lane].mask);
            completed = true;
        }
    }
    if (stuck && !completed) {
        thread_index = stuck->index;
        fault("lanes %#010x of mask %#010x never reach the warp operation at %s:%d",
              absent_lanes(lanes, count, *stuck), stuck->mask, stuck->site.file, stuck->site.line);
    }
    return completed;
}

void run_warp(Thread* lanes, unsigned count) {
    do {
        Tour tour(count);
        for (unsigned visited = 0; visited < count; ++visited) {
            Thread& thread = lanes[tour.next()];
            if (thread.state == State::UNSTARTED || thread.state == State::READY) resume(thread);
        }
    } while (complete_exchanges(lanes, count));
}

// With every thread finished or at a barrier: opens the barrier, and says whether there was one.
bool open_barrier(unsigned count) {
    const Thread* first = threads;
    while (first < threads + count && first->state == State::FINISHED) ++first;
    if (first == threads + count) return false;
    unsigned votes = 0;
    for (const Thread* thread = threads; thread < threads + count; ++thread) {
        thread_index = thread->index;
        if (thread->state == State::FINISHED)
            fault("divergent barrier: returned while others wait at %s:%d", first->site.file,
                  first->site.line);
        if (!same(thread->site, first->site))
            fault("divergent barrier: waits at %s:%d while others wait at %s:%d", thread->site.file,
                  thread->site.line, first->site.file, first->site.line);
        votes += thread->sent;
    }
    for (unsigned i = 0; i < count; ++i) {
        threads[i].state = State::READY;
        threads[i].received = votes;
    }
    return true;
}

void run_block(unsigned count, size_t dynamic_bytes) {
    ++block_serial;
    // As floats these are NaN and a huge number. Both are needed, because fmax swallows NaN.
    poison = random_below(2) ? 0xff : 0x7f;
    shared_bytes = 0;
    claim_shared(dynamic_shared, dynamic_bytes);
    for (unsigned i = 0; i < count; ++i) threads[i].state = State::UNSTARTED;
    const unsigned warps = (count + WARP - 1) / WARP;
    do {
        Tour tour(warps);
        for (unsigned visited = 0; visited < warps; ++visited) {
            const unsigned first = tour.next() * WARP;
            run_warp(threads + first, count - first < WARP ? count - first : WARP);
        }
    } while (open_barrier(count));
}

void run_grid(size_t dynamic_bytes) {
    const unsigned count = block_size.x * block_size.y * block_size.z;
    for (unsigned i = 0; i < count; ++i) {
        threads[i].index = unflatten(i, block_size);
        free_stacks[i] = count - 1 - i;
    }
    free_count = count;
    dynamic_shared = shared_end - (dynamic_bytes + 15) / 16 * 16;
    Tour tour(uint64_t(grid_size.x) * grid_size.y * grid_size.z);
    for (uint64_t visited = 0; visited < tour.count; ++visited) {
        block_index = unflatten(tour.next(), grid_size);
        run_block(count, dynamic_bytes);
    }
}

}  // namespace

unsigned barrier(bool vote, Site site) {
    running->site = site;
    running->sent = vote;
    suspend(State::AT_BARRIER);
    return running->received;
}

uint64_t exchange(unsigned mask, uint64_t bits, unsigned source, Site site) {
    const unsigned lane = (running - threads) % WARP;
    if (!(mask >> lane & 1))
        fault("lane %u is outside its own mask %#010x at %s:%d", lane, mask, site.file, site.line);
    if (source != BALLOT && !(mask >> source & 1))
        fault("a shuffle reads lane %u, outside its mask %#010x at %s:%d", source, mask, site.file,
              site.line);
    running->site = site;
    running->mask = mask;
    running->source = source;
    running->sent = bits;
    suspend(State::AT_EXCHANGE);
    return running->received;
}

void claim_shared(const volatile void* variable, size_t bytes) {
    shared_bytes += bytes;
    if (shared_bytes > MAX_SHARED)
        fault("%zu bytes of shared memory, of at most %zu", shared_bytes, MAX_SHARED);
    memset(const_cast<void*>(variable), poison, bytes);
}

// `shape` is the grid, the block and the bytes of dynamic shared memory. Returns null, or what went wrong.
extern "C" __attribute__((visibility("default"))) const char* launch(const Kernel* launched,
                                                                     const unsigned* shape,
                                                                     const uint64_t* values, uint64_t seed,
                                                                     double patience) {
    if (!stacks && !map_memory()) return "no memory for the threads' stacks";
    kernel = launched;
    arguments = values;
    grid_size = {shape[0], shape[1], shape[2]};
    block_size = {shape[3], shape[4], shape[5]};
    if (uint64_t(shape[3]) * shape[4] * shape[5] - 1 >= kernel->max_threads)
        return "the block has more threads than the kernel's launch bounds allow";
    random_state = seed * 0x9e3779b97f4a7c15u;
    message[0] = 0;
    const Traps traps(patience);
    if (!sigsetjmp(escape, 0)) {
        Traps::armed = true;
        run_grid(shape[6]);
    }
    Traps::armed = false;
    return message[0] ? message : nullptr;
}

}  // namespace emulator
