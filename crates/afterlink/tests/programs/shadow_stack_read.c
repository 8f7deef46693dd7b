// Without a shadow stack `rdssp` is a nop, and its register keeps the value that it had.
//@ build gcc: gcc
#include "support/fixture.h"

ASM_FUNCTION(work,
    "lea 1(%rdi), %rax; test $1, %dil; jz 2f\n"
    ".rept 30; add %rdi, %rcx; .endr; mov $0, %eax\n"
    "1: rdsspq %rax; ret\n"
    "2: .rept 30; add %rdi, %rsi; .endr; mov $0, %eax; jmp 1b");
u64 work(u64);

u64 step(u64 i, int all) { return work(i) != 0; }
