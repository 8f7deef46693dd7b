// Two adjacent tables with no range check: nothing in the code says where either ends.
//@ build gcc: gcc
//@ build clang-stripped: clang-22 => strip
//@ build clang-fixed: clang-22 -fno-pie -no-pie
//@ code first: jmp \*
//@ code second: jmp \*
//@ input: objdump --disassemble=first $FILE !~ \bja\b
//@ moved: first second
#include "support/fixture.h"

FUNCTION u64 first(unsigned kind, u64 x) {
    switch (kind) {
        EIGHT_CASES(x)
        default: __builtin_unreachable();
    }
    return x;
}

FUNCTION u64 second(unsigned kind, u64 x) {
    switch (kind) {
        EIGHT_CASES(x)
        case 8: return x % 77;
        default: __builtin_unreachable();
    }
    return x + 1;
}

u64 step(u64 i, int all) { return first(i % (all ? 8 : 3), i) + second(i % (all ? 9 : 2), i); }
