// The table holds distances between labels, which the assembler folds into constants.
//@ build gcc: gcc
//@ build gcc-fixed-stripped: gcc -fno-pie -no-pie => strip
//@ build clang-shared: clang-22 -fPIC -shared -fuse-ld=lld
//@ code interpret: movslq.*add.*jmp \*%r
//@ [gcc clang-shared] code interpret: lea [^;]*<interpret\+0x
//@ [gcc-fixed-stripped] code interpret: add \$0x40\w+,%rdx; jmp
//@ moved: interpret
#include "support/fixture.h"

// Any instruction could be a label, so the entry gets no patch. Only direct calls reach the copy.
FUNCTION HIDDEN u64 interpret(const unsigned char *pc, u64 x) {
    static const int offsets[] = {&&add - &&add, &&multiply - &&add, &&rare - &&add,
                                  &&halt - &&add};
#define NEXT goto *(&&add + offsets[*pc++])
    NEXT;
add:
    x += 3;
    NEXT;
multiply:
    x *= 5;
    NEXT;
rare:
    x ^= x >> 7;
    NEXT;
halt:
    return x;
}

u64 step(u64 i, int all) {
    unsigned char code[] = {0, 1, all ? 2 : 0, 1, 0, 3};
    return interpret(code, i);
}
