// A switch's base waits in a callee-saved register during a call, and the callee is short of registers and saves that one.
//@ build gcc: gcc
//@ moved: dispatch
//@ seeds: 4
#include "support/fixture.h"

EXTERN u64 dispatch(u64 opcodes);
EXTERN HIDDEN void stir(void);
ASM_FUNCTION(stir, "push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset %rbx, -16\n"
                   "mov %edi, %ebx; shr $3, %ebx; test $1, %bl; jz 1f; movzbl %bh, %ecx; add %rcx, %rsi\n"
                   "1: add %rbx, %rsi; pop %rbx; .cfi_adjust_cfa_offset -8; ret");
ASM_FUNCTION(dispatch,
    "push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset %rbx, -16; lea .Ltable(%rip), %rdx; mov $1, %esi\n"
    "1: mov %edi, %eax; and $1, %eax; movslq (%rdx,%rax,4), %rax; add %rdx, %rax; jmp *%rax\n"
    ".Lcase0: mov %rdx, %rbx; call stir; mov %rbx, %rdx; jmp 2f\n"
    ".Lcase1: rol $9, %rsi\n"
    "2: shr $1, %rdi; jnz 1b\n"
    "mov %rsi, %rax; pop %rbx; .cfi_adjust_cfa_offset -8; ret\n"
    ".pushsection .rodata; .p2align 2; .Ltable: .long .Lcase0 - .Ltable, .Lcase1 - .Ltable; .popsection");

u64 step(u64 i, int all) { return dispatch(all ? i * 977 : i); }
