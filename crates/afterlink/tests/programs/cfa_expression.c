// OpenSSL's assembly aligns its stack, and finds the CFA by an expression of `rsp`. Flags live across the loop, so
// a counter there would have to move `rsp`, and no CFI could describe that.
//@ build gcc: gcc
//@ hot: step
#include "support/fixture.h"

EXTERN HIDDEN u64 first_round(u64);
ASM_FUNCTION(first_round,
             "mov %rsp, %rax; .cfi_def_cfa_register %rax; sub $64, %rsp; and $-32, %rsp; mov %rax, (%rsp);"
             ".cfi_escape 0x0f, 5, 0x77, 0, 0x06, 0x23, 8;"
             "mov $4, %ecx; xor %eax, %eax; 1: cmovz %rdi, %rax; dec %ecx; jnz 1b;"
             "mov (%rsp), %rsp; .cfi_def_cfa %rsp, 8; ret");

u64 step(u64 i, int all) {
    HOT();
    return first_round(~i + all);
}
