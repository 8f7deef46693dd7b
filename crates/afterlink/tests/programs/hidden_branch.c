// Data between instructions puts a linear decode out of step, and hides a jump to just behind another function's entry.
//@ build pie: gcc
//@ build fixed-stripped: gcc -fno-pie -no-pie => strip
//@ hot: step
#include "support/fixture.h"

EXTERN HIDDEN u64 hider(u64), twice(u64);
ASM_FUNCTION(twice, "add %rdi, %rdi; .Lonce: lea 1000(%rdi), %rax; ret");
ASM_FUNCTION(hider, "jmp 1f; .byte 0x48, 0xb8; 1: inc %rdi; {disp32} jmp .Lonce");

u64 step(u64 i, int all) {
    HOT();
    return twice(i) + (all ? hider(i) : 0);
}
