// Callees that return before they need a frame. Their other paths, which training never takes, must still
// find a caller: for a backtrace, a return address and an exception.
//@ build gcc: g++
//@ build clang-fixed-stripped: clang++-22 -fno-pie -no-pie => strip
//@ build shared: g++ -fPIC -shared -fvisibility-inlines-hidden -Wl,-Bsymbolic
//@ passes: inline
//@ seeds: 3
#include "support/fixture.h"

#include <stdexcept>

EXTERN HIDDEN u64 early_exit(u64), passes_on(u64), own_caller(void);

FUNCTION HIDDEN u64 slow_path(u64 x) {
    if (x % 4 == 1) throw std::runtime_error("slow");
    return x + stack_depth();
}

FUNCTION u64 leaf(u64 x) {
    u64 steps = 0;
    for (; x > 1; x >>= 1) steps += x & 1;
    return steps;
}

ASM_FUNCTION(early_exit,
             "test %rdi, %rdi; js 1f; lea 3(%rdi), %rax; ret;"
             "1: push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset rbx, -16; mov %rdi, %rbx; call slow_path;"
             "add %rbx, %rax; pop %rbx; .cfi_adjust_cfa_offset -8; ret");
ASM_FUNCTION(passes_on, "add $2, %rdi; jmp early_exit");
ASM_FUNCTION(own_caller, "xor %eax, %eax; mov (%rsp), %rcx; cmpb $0xe8, -5(%rcx); sete %al; ret");

struct Counted {
    u64 &count;
    ~Counted() { count += 1000; }
};

u64 step(u64 i, int all) {
    u64 total = leaf(i) + own_caller(), x = all && i % 3 == 0 ? -i - 9 : i;
    try {
        Counted counted{total};
        total += early_exit(x);
        total += passes_on(x);
    } catch (const std::runtime_error &) {
        total *= 3;
    }
    return total;
}
