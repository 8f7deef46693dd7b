// A helper puts another table in the callee-saved register that holds the base of a switch, as outlined code may.
//@ build gcc: gcc
//@ moved: work
//@ seeds: 2
#include "support/fixture.h"

EXTERN u64 work(u64);
ASM_FUNCTION(choose, "lea .Lsecond(%rip), %rbx; ret");
ASM_FUNCTION(work, "push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset %rbx, -16\n"
                   "lea .Lfirst(%rip), %rbx; test $2, %dil; jz 5f; call choose\n"
                   "5: and $1, %edi; movslq (%rbx,%rdi,4), %rax; add %rbx, %rax; jmp *%rax\n"
                   "1: mov $10, %eax; jmp 3f; 2: mov $20, %eax\n"
                   "3: pop %rbx; .cfi_adjust_cfa_offset -8; ret\n"
                   ".pushsection .rodata; .p2align 2; .Lfirst: .long 1b - .Lfirst, 2b - .Lfirst\n"
                   ".Lsecond: .long 2b - .Lsecond, 1b - .Lsecond; .popsection");

u64 step(u64 i, int all) { return work(i); }
