// A linker's veneer may change `x16` and `x17`, but only at a call. In mid-function they hold values like any other
// register: across an exit from the copy, a counter, and a call that is made late.
//@ build gcc: gcc
//@ moved: keeps
//@ passes: inline
//@ seeds: 3
#include "support/fixture.h"

EXTERN HIDDEN u64 keeps(u64 value, u64 is_rare);
ASM_FUNCTION(keeps,
             "add x16, x0, #1\n add x17, x0, #2\n cmp x0, #100\n cbnz x1, 2f\n"
             "1: csel x0, x16, x17, lo\n ret\n"
             "2: stp x29, x30, [sp, #-16]!\n .cfi_def_cfa_offset 16\n .cfi_offset 29, -16\n .cfi_offset 30, -8\n"
             "mul x16, x16, x17\n ldp x29, x30, [sp], #16\n .cfi_def_cfa_offset 0\n .cfi_restore 29\n .cfi_restore 30\n"
             "b 1b");

u64 step(u64 i, int all) {
    return mix(keeps(i, all && i % 3 == 0), i);
}
