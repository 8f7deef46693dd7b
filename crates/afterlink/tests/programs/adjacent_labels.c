// Under branch protection, two labels in a row are two `endbr64` in a row. Only one of them has room for a patch.
//@ build gcc: gcc -fcf-protection=full
//@ build gcc-fixed: gcc -fcf-protection=full -fno-pie -no-pie
//@ code work: endbr64; endbr64
//@ moved: work
#include "support/fixture.h"

// The table is writable, so the jumps keep it and arrive at the original labels.
EXTERN u64 work(u64, u64);
ASM_FUNCTION(work, "endbr64; lea 9f(%rip), %rdx; mov %rdi, %rax; jmp *(%rdx,%rsi,8)\n"
                   "1: endbr64; add $1000, %rax; 2: endbr64; 3: endbr64; 4: endbr64; add $1000, %rax; ret\n"
                   ".pushsection .data; .p2align 3; 9: .quad 1b, 2b, 3b, 4b; .popsection");

u64 step(u64 i, int all) { return work(i, i % 4); }
