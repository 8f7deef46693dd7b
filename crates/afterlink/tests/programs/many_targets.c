// Three thousand indirect call sites, and one site with three thousand targets.
//@ build gcc-stripped: gcc => strip
//@ input: objdump --disassemble=call_each $FILE | grep -c 'call  *\*' =~ ^3000$
//@ moved: call_each step
#include "support/fixture.h"

EXTERN HIDDEN u64 (*const targets[3000])(u64);
EXTERN u64 call_each(u64);

ASM(".pushsection .data.rel.ro, \"aw\"; .p2align 3; targets: .popsection\n"
    ".set n, 0; .rept 3000\n"
    "1: .cfi_startproc; lea n(%rdi,%rdi,2), %rax; ret; .cfi_endproc\n"
    ".pushsection .data.rel.ro; .quad 1b; .popsection\n"
    ".set n, n + 1; .endr");
ASM_FUNCTION(call_each, "push %rdi; .cfi_adjust_cfa_offset 8\n"
                        ".set n, 0; .rept 3000\n"
                        "call *targets + 8 * n(%rip); mov %rax, %rdi\n"
                        ".set n, n + 1; .endr\n"
                        "pop %rdi; .cfi_adjust_cfa_offset -8; ret");

u64 step(u64 i, int all) {
    u64 x = call_each(i);
    for (u64 n = all; n < 3000; n++) x = targets[n](x);
    return x;
}
