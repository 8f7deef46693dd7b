// The index of a switch is a constant, as where a compiler has duplicated the dispatch of a state machine.
//@ build gcc: gcc
//@ moved: resume
#include "support/fixture.h"

#define DISPATCH "movzbl %al, %eax; movslq (%rdx,%rax,4), %rax; add %rdx, %rax; jmp *%rax\n"
EXTERN HIDDEN u64 resume(u64);
ASM_FUNCTION(resume, "lea 9f(%rip), %rdx; mov %edi, %eax; and $3, %eax\n" DISPATCH
                     "1: add $11, %rdi; mov $3, %al\n" DISPATCH
                     "2: imul $7, %rdi; push $2; .cfi_adjust_cfa_offset 8; pop %rax; .cfi_adjust_cfa_offset -8\n" DISPATCH
                     "3: lea 1000(%rdi), %rax; ret\n"
                     "4: lea 2000(%rdi), %rax; ret\n"
                     ".pushsection .rodata; .p2align 2; 9: .long 1b - 9b, 2b - 9b, 3b - 9b, 4b - 9b; .popsection");

u64 step(u64 i, int all) { return resume(i + all); }
