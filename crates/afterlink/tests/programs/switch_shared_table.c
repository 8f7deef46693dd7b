// The compiler duplicates the dispatch, so that several jumps read one table.
//@ build clang: clang-22 -O3 -mllvm -tail-dup-size=20 -mllvm -tail-dup-placement-threshold=20
//@ build clang-fixed-stripped: clang-22 -O3 -fno-pie -no-pie -mllvm -tail-dup-size=20 => strip
//@ code interpret: (jmp \*.*){3}
//@ hot: interpret
#include "support/fixture.h"

FUNCTION u64 interpret(const unsigned char *pc, u64 x) {
    for (;;) {
        switch (*pc++) {
            EIGHT_CASES(x)
            case 8: HOT(); break;
            case 9: return x;
            default: __builtin_unreachable();
        }
    }
}

u64 step(u64 i, int all) {
    unsigned char code[] = {REPEATED(8, i % 3, all ? i % 8 : 1, 8, 2), 9};
    return interpret(code, i);
}
