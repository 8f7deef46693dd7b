// Function pointers directly follow a table of absolute addresses with no range check.
//@ build gcc-fixed: gcc -fno-pie -no-pie -fno-toplevel-reorder -malign-data=abi
//@ build gcc-fixed-stripped: gcc -fno-pie -no-pie -fno-toplevel-reorder -malign-data=abi => strip
//@ input: objdump --disassemble=choose $FILE | grep -c $(printf 'jmp.*0x%x(' $((0x$(nm $FILE | sed -n 's/ R pointers$//p') - 64))) =~ ^1$
//@ moved: choose
//@ hot: twice
#include "support/fixture.h"

FUNCTION u64 twice(u64 x) {
    HOT();
    return 2 * x;
}

FUNCTION u64 square(u64 x) { return x * x; }

FUNCTION u64 choose(unsigned kind, u64 x) {
    switch (kind) {
        EIGHT_CASES(x)
        default: __builtin_unreachable();
    }
    return x;
}

u64 (*const pointers[])(u64) = {twice, square};

u64 step(u64 i, int all) {
    u64 (*function)(u64) = pointers[all ? i % 2 : 0];
    CHECK(function == (all && i % 2 ? square : twice));
    return function(choose(i % (all ? 8 : 3), i));
}
