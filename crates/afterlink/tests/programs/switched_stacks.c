// An argument reaches other code through a function that never reads it, and returns to somewhere else.
//@ build gcc: gcc
//@ build clang: clang-22
//@ moved: run
//@ seeds: 4
#include "support/fixture.h"

// Saves the stack pointer in `*from`, and returns on the stack `to`.
EXTERN HIDDEN u64 transfer(void **from, void *to, u64 first, u64 second);
ASM_FUNCTION(transfer, "mov %rsp, (%rdi); mov %rsi, %rsp; ret");
// Calls its first argument.
EXTERN HIDDEN u64 bounce(void *function, u64 unused, u64 first, u64 second);
ASM_FUNCTION(bounce, "push %rdi; ret");

static void *resumed __attribute__((used));
EXTERN HIDDEN char on_other_stack[], on_same_stack[];
ASM_FUNCTION(on_other_stack, "lea (%rdx,%rcx,4), %rax; mov resumed(%rip), %rsp; ret");
ASM_FUNCTION(on_same_stack, "lea (%rdx,%rcx,2), %rax; ret");

FUNCTION u64 small(u64 x) { return x * 3 + 1; }

FUNCTION u64 run(u64 x) {
    static void *stack[1024];
    stack[1023] = on_other_stack;
    u64 y = transfer(&resumed, &stack[1023], small(x), 7);
    return bounce(on_same_stack, 0, small(y), 9) + 1;
}

u64 step(u64 i, int all) { return run(i); }
