// Direct threading: labels leave the function, are stored on the heap, and are compared.
//@ build gcc: gcc
//@ build clang-fixed-stripped: clang-22 -fno-pie -no-pie => strip
//@ code interpret: jmp \*
//@ input: nm $FILE =~ handlers
//@ moved: interpret step
#include "support/fixture.h"

static const void *const *labels;

FUNCTION u64 interpret(const void **pc, u64 x) {
    static const void *const handlers[] = {&&add, &&rare, &&halt};
    if (!pc) {
        labels = handlers;
        return 0;
    }
    goto **pc++;
add:
    x += *pc == &&halt ? 1000 : 3;
    goto **pc++;
rare:
    x *= *pc == &&add ? 7 : 9;
    goto **pc++;
halt:
    return x;
}

u64 step(u64 i, int all) {
    interpret(NULL, 0);
    const void **code = malloc(4 * sizeof *code);
    const int opcodes[] = {0, all, 0, 2};
    for (int n = 0; n < 4; n++) code[n] = labels[opcodes[n]];
    u64 result = interpret(code, i);
    CHECK(code[3] == labels[2]);
    free(code);
    return result;
}
