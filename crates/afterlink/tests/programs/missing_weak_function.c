// At a fixed address, the linker makes a call of a missing weak function, or a jump to it, lead to address zero.
//@ build gcc: gcc -static -no-pie -fno-pie
//@ moved: work
//@ seeds: 4
#include "support/fixture.h"

EXTERN u64 work(u64);
ASM_FUNCTION(work, ".weak missing; cmp $-1, %rdi; je missing; cmp $-2, %rdi; jne 1f; jmp missing\n"
                   "1: push %rdi; .cfi_adjust_cfa_offset 8; cmp $-3, %rdi; jne 2f; call missing\n"
                   "2: pop %rax; .cfi_adjust_cfa_offset -8; ret");

u64 step(u64 i, int all) { return work(i + all); }
