// The table's base waits in a stack slot while every register is in use.
//@ build gcc: gcc
//@ code dispatch: mov \(%rsp\),%rcx; movslq \(%rcx,%rax,4\),%rax
//@ moved: dispatch
#include "support/fixture.h"

EXTERN u64 dispatch(u64 opcodes);
ASM_FUNCTION(dispatch,
    "lea .Ltable(%rip), %rax; push %rax; .cfi_adjust_cfa_offset 8; mov $1, %edx\n"
    "1: mov %edi, %eax; and $3, %eax\n"
    "mov (%rsp), %rcx; movslq (%rcx,%rax,4), %rax; add %rcx, %rax; jmp *%rax\n"
    ".Lcase0: add $5, %rdx; jmp 2f\n"
    ".Lcase1: imul $7, %rdx; jmp 2f\n"
    ".Lcase2: not %rdx; jmp 2f\n"
    ".Lcase3: rol $9, %rdx\n"
    "2: shr $2, %rdi; jnz 1b\n"
    "mov %rdx, %rax; pop %rcx; .cfi_adjust_cfa_offset -8; ret\n"
    ".pushsection .rodata; .p2align 2\n"
    ".Ltable: .long .Lcase0 - .Ltable, .Lcase1 - .Ltable, .Lcase2 - .Ltable, .Lcase3 - .Ltable\n"
    ".popsection");

u64 step(u64 i, int all) { return dispatch(all ? i * 977 : i & 0x55); }
