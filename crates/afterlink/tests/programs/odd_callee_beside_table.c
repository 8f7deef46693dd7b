// A switch keeps its table's base in a callee-saved register across a call through a pointer. The usual callee sets
// that register without saving it, on a path that this caller never takes, so no test may name it.
//@ build gcc: gcc
//@ moved: work
//@ seeds: 2
#include "support/fixture.h"

EXTERN u64 work(u64, void (*)(void));
EXTERN HIDDEN void odd(void);
ASM_FUNCTION(odd, "push %rax; .cfi_adjust_cfa_offset 8; test %rdi, %rdi; jns 1f; xor %ebx, %ebx\n"
                  "1: pop %rax; .cfi_adjust_cfa_offset -8; ret");
ASM_FUNCTION(work, "push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset %rbx, -16\n"
                   "lea odd(%rip), %rax; lea .Ltable(%rip), %rbx; call *%rsi; test $4, %dil; jz 5f; inc %edi\n"
                   "5: and $1, %edi; movslq (%rbx,%rdi,4), %rax; add %rbx, %rax; jmp *%rax\n"
                   "1: mov $10, %eax; jmp 3f; 2: mov $20, %eax\n"
                   "3: pop %rbx; .cfi_adjust_cfa_offset -8; ret\n"
                   ".pushsection .rodata; .p2align 2; .Ltable: .long 1b - .Ltable, 2b - .Ltable; .popsection");

u64 step(u64 i, int all) { return work(i, odd); }
