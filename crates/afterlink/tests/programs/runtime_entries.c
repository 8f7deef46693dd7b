// A runtime's code has no unwind entries, but the functions through which C enters it do, as in V8. The runtime
// knows their frames by return address too.
//@ build gcc: gcc => strip
//@ build no-tables: gcc -fno-asynchronous-unwind-tables => strip
//@ build fixed: clang-22 -fno-pie -no-pie
//@ pinned: enter enter_by_jump
//@ moved: step
#include "support/fixture.h"

// Each returns how far its return address lies from the address in the state, which `r13` points to.
#define GATEWAY(name, callee)                                                                      \
    EXTERN HIDDEN u64 name(void *);                                                                \
    ASM_FUNCTION(name, "push %r13; .cfi_def_cfa_offset 16; .cfi_offset r13, -16; mov %rdi, %r13\n" \
                       "call " callee "; pop %r13; .cfi_def_cfa_offset 8; ret")
GATEWAY(enter, ".Lbuiltin");
GATEWAY(enter_by_jump, ".Ltrampoline");
ASM(".p2align 4; .Ltrampoline: mov %rsi, %rax; jmp .Lbuiltin\n"
    ".p2align 4; .Lbuiltin: mov (%r13), %rdx; mov (%rsp), %rax; sub %rdx, %rax; ret");

static u64 (*volatile entries[])(void *) = {enter, enter_by_jump};

u64 step(u64 i, int all) {
    void *state = entries[i & 1];
    return entries[i & 1](&state) + all;
}
