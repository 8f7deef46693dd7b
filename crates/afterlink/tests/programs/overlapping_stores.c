// Unoptimized code clears the padding of a structure with stores that overlap, and then loads the whole word.
//@ build gcc: gcc
//@ moved: pad
//@ seeds: 4
#include "support/fixture.h"

EXTERN u64 pad(u64);
ASM_FUNCTION(pad, "push %rbp; .cfi_adjust_cfa_offset 8; .cfi_offset %rbp, -16; mov %rsp, %rbp; .cfi_def_cfa_register %rbp\n"
                  "mov %dil, %al; mov %al, -0x20(%rbp); movl $0, -0x1c(%rbp); movl $0, -0x1f(%rbp)\n"
                  "mov -0x20(%rbp), %rax; pop %rbp; .cfi_def_cfa %rsp, 8; ret");

u64 step(u64 i, int all) { return pad(i * 977) + all; }
