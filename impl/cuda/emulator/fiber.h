// Contexts that can be left and resumed. `swapcontext` makes a system call, so x86-64 has its own switch.
#pragma once
#include <stddef.h>

#if defined(__x86_64__) && !defined(PORTABLE_FIBERS)

struct Context {
    void** stack_pointer;
};

// Saves the registers that the System V ABI makes the callee's duty. No kernel changes the rounding mode.
extern "C" __attribute__((visibility("hidden"))) void switch_context(Context* from, Context* to);
asm(R"(
  .pushsection .text
switch_context:
  .irp register, rbx, rbp, r12, r13, r14, r15
  pushq %\register
  .endr
  movq %rsp, (%rdi)
  movq (%rsi), %rsp
  .irp register, r15, r14, r13, r12, rbp, rbx
  popq %\register
  .endr
  popq %rax
  jmpq *%rax
  .popsection
)");

inline void prepare_context(Context* context, char* stack, size_t bytes, void (*entry)()) {
    // From the top: a slot that aligns the stack as a call would, the entry, and six registers.
    void** top = reinterpret_cast<void**>(stack + bytes);
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void*>(entry);
    context->stack_pointer = top - 8;
}

#else
#include <ucontext.h>

using Context = ucontext_t;

inline void switch_context(Context* from, Context* to) { swapcontext(from, to); }

inline void prepare_context(Context* context, char* stack, size_t bytes, void (*entry)()) {
    getcontext(context);
    context->uc_stack.ss_sp = stack;
    context->uc_stack.ss_size = bytes;
    context->uc_link = nullptr;
    makecontext(context, entry, 0);
}

#endif
