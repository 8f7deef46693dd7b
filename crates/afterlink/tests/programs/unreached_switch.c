// An indirect jump that no entry is known to lead to, as where two functions without unwind entries are taken for
// one. Its labels have no copies, and so must get no patches.
//@ build gcc: gcc
//@ moved: work
#include "support/fixture.h"

EXTERN u64 work(u64);
ASM_FUNCTION(work, "lea 1(%rdi), %rax; ret; .p2align 4\n"
                   ".Lhidden: lea 9f(%rip), %rdx; and $3, %edi; jmp *(%rdx,%rdi,8)\n"
                   "1: add $1000, %rdi; 2: add $2000, %rdi; 3: add $3000, %rdi; 4: lea 4000(%rdi), %rax; ret\n"
                   ".pushsection .data; .p2align 3; 9: .quad 1b, 2b, 3b, 4b; .popsection\n"
                   ".pushsection .rodata; .p2align 3; hidden_offset: .quad .Lhidden - work; .popsection");
EXTERN HIDDEN const u64 hidden_offset;

u64 step(u64 i, int all) {
    u64 (*volatile start)(u64) = work;
    return work(i) + ((u64(*)(u64))((u64)start + hidden_offset))(i);
}
