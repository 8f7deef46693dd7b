// As in libffi, one function that a pointer leads to takes the carry as an argument. Counters before calls through
// pointers must keep that flag, and may change the others.
//@ build gcc: gcc
//@ moved: work
#include "support/fixture.h"

ASM_FUNCTION(with_carry, "mov %rdi, %rax; adc $0, %rax; ret");
ASM_FUNCTION(work, "cmp $2, %rsi; je 1f; js 2f; lea 3(%rdi), %rdi; 2: lea 5(%rdi), %rdi\n"
                   "1: call *%rdx; add $1, %rax; ret");
EXTERN HIDDEN void with_carry(void);
EXTERN u64 work(u64, u64, void (*)(void));

FUNCTION u64 plain(u64 x) { return x * 3; }

FUNCTION u64 dispatch(u64 x, u64 (*function)(u64)) {
    if (x & 1) x = x * 7 + function(x);
    else if (x & 2) OPAQUE(x);
    return function(x) + 1;
}

u64 step(u64 i, int all) { return work(i, i % 5, with_carry) + dispatch(i, plain); }
