// A call changes `x30`. Inlined code runs without that, a late call must leave the caller's frame whole, and a function
// that reads through `x30` needs its callers where they are.
//@ build gcc: gcc
//@ build clang-no-frame-pointer: clang-22 -fomit-frame-pointer
//@ passes: inline promote-calls
//@ pinned: has_argument_in_code reads_argument
//@ hot: step
#include "support/fixture.h"

FUNCTION u64 deep(u64 x) {
    return x + stack_depth();
}

FUNCTION u64 mostly_leaf(u64 x, int is_rare) {
    return __builtin_expect(is_rare, 0) ? 3 * deep(x) : x + 1;
}

EXTERN HIDDEN u64 has_argument_in_code(void);
ASM_FUNCTION(reads_argument, "ldr w0, [x30]\n add x30, x30, #4\n ret");
ASM_FUNCTION(has_argument_in_code,
             "str x30, [sp, #-16]!\n .cfi_def_cfa_offset 16\n .cfi_offset 30, -16\n bl reads_argument\n nop\n"
             "ldr x30, [sp], #16\n .cfi_def_cfa_offset 0\n .cfi_restore 30\n ret");

u64 (*volatile pointer)(u64, int) = mostly_leaf;

u64 step(u64 i, int all) {
    HOT();
    return mostly_leaf(i, all && i % 5 == 0) ^ pointer(i, all && i % 7 == 0) ^ has_argument_in_code();
}
