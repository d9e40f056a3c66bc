// Ends a launch with a message, where the process would otherwise crash or hang.
#pragma once
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/time.h>

#include "scheduler.h"

namespace emulator {

static sigjmp_buf escape;
static char message[1024];

[[noreturn]] __attribute__((format(printf, 1, 2))) static void fault(const char* format, ...) {
    const Index b = block_index, t = thread_index;
    const int used = snprintf(message, sizeof message, "block (%u, %u, %u), thread (%u, %u, %u): ", b.x, b.y,
                              b.z, t.x, t.y, t.z);
    va_list values;
    va_start(values, format);
    vsnprintf(message + used, sizeof message - used, format, values);
    va_end(values);
    siglongjmp(escape, 1);
}

// While one exists, it has the signals that a faulty kernel raises, and a timer on the process's CPU time.
class Traps {
public:
    explicit Traps(double patience) {
        launcher = pthread_self();
        serial_at_last_tick = block_serial + 1;
        const stack_t own = {.ss_sp = handler_stack, .ss_flags = 0, .ss_size = sizeof handler_stack};
        sigaltstack(&own, &former_stack);
        struct sigaction action = {};
        action.sa_sigaction = handle;
        action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART;
        for (int i = 0; i < COUNT; ++i) sigaction(SIGNALS[i], &action, &former_actions[i]);
        const timeval period = {time_t(patience), suseconds_t((patience - time_t(patience)) * 1e6)};
        const itimerval timer = {period, period};
        setitimer(ITIMER_VIRTUAL, &timer, &former_timer);
    }

    ~Traps() {
        setitimer(ITIMER_VIRTUAL, &former_timer, nullptr);
        for (int i = 0; i < COUNT; ++i) sigaction(SIGNALS[i], &former_actions[i], nullptr);
        sigaltstack(&former_stack, nullptr);
    }

    static inline volatile sig_atomic_t armed;  // whether `escape` may be jumped to

private:
    static void handle(int signal, siginfo_t* info, void*) {
        const bool here = pthread_equal(pthread_self(), launcher);
        if (signal == SIGVTALRM) {
            if (!here) return void(pthread_kill(launcher, signal));
            if (armed && serial_at_last_tick == block_serial) fault("the block does not finish");
            serial_at_last_tick = block_serial;
        } else if (!here || !armed) {
            // Not a kernel's fault. The instruction runs again, and meets the handler that it should have
            // met.
            for (int i = 0; i < COUNT; ++i) sigaction(SIGNALS[i], &former_actions[i], nullptr);
        } else if (signal == SIGFPE) {
            fault("integer division by zero");
        } else if (signal == SIGILL) {
            fault("trap");
        } else {
            const bool shared = uintptr_t(info->si_addr) - uintptr_t(dynamic_shared) < 64 * 1024;
            fault(shared ? "out of bounds of dynamic shared memory, at %p" : "illegal address %p",
                  info->si_addr);
        }
    }

    static constexpr int COUNT = 5, SIGNALS[COUNT] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGVTALRM};
    static inline struct sigaction former_actions[COUNT];
    static inline pthread_t launcher;
    static inline uint64_t serial_at_last_tick;
    static inline char handler_stack[64 * 1024];
    stack_t former_stack;
    itimerval former_timer;
};

// The start of the records that -fsanitize passes. Answering its calls here spares linking its library.
struct SanitizerReport {
    const char* file;
    uint32_t line, column;
    const struct {
        uint16_t kind, info;
        char name[1];
    }* type;
    unsigned char log_alignment;
};

#pragma GCC visibility push(default)
extern "C" void __ubsan_handle_type_mismatch_v1(const SanitizerReport* report, uintptr_t address) {
    fault("misaligned access at %s:%u: %s needs a multiple of %d, not %#zx", report->file, report->line,
          report->type->name, 1 << report->log_alignment, size_t(address));
}

extern "C" void __ubsan_handle_out_of_bounds(const SanitizerReport* report, uintptr_t index) {
    fault("out of bounds at %s:%u: index %d of %s", report->file, report->line, int(index),
          report->type->name);
}
#pragma GCC visibility pop

}  // namespace emulator
