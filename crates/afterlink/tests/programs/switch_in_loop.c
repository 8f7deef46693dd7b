// Dispatch sequences differ by compiler and level, and the table's base is loaded
// outside the loop. Cases must run in the copy, also after an untrained one.
//@ build gcc-O0: gcc -O0
//@ build gcc-O1: gcc -O1
//@ build gcc-Os-stripped: gcc -Os => strip
//@ build gcc-O3-fixed: gcc -O3 -fno-pie -no-pie -Wl,-q
//@ build clang-O0: clang-22 -O0
//@ build clang-O3-stripped: clang-22 -O3 -fuse-ld=lld => strip
//@ build musl-static: musl-gcc -static
//@ code interpret: jmp \*
//@ [gcc-O1 gcc-Os-stripped clang-O3-stripped] code interpret: movslq \S*\(%r(bx|bp|1[2-5]),%r\w+,4\)
//@ hot: interpret
#include "support/fixture.h"

FUNCTION u64 interpret(const unsigned char *code, u64 length, u64 x) {
    for (u64 n = 0; n < length; n++) {
        switch (code[n]) {
            EIGHT_CASES(x)
            case 8: HOT(); x++; break;
            default: x--;
        }
    }
    return x;
}

u64 step(u64 i, int all) {
    unsigned char code[] = {REPEATED(8, i % 3, all ? i % 12 : 1, 8, 2, 8)};
    return interpret(code, sizeof code, i);
}
