// An interpreter that dispatches through a constant table of label addresses. Its
// handlers must run in the copy, also after an opcode that training never saw.
//@ build gcc-pie: gcc
//@ build clang-lld-stripped: clang-22 -fuse-ld=lld => strip
//@ build shared-gold: gcc -fPIC -shared -fuse-ld=gold
//@ build packed-stripped: gcc -Wl,-z,pack-relative-relocs => strip
//@ build fixed-stripped: gcc -fno-pie -no-pie => strip
//@ build clang-fixed-mold: clang-22 -fno-pie -no-pie -fuse-ld=mold
//@ code interpret: jmp \*
//@ [gcc-pie clang-lld-stripped shared-gold] input: readelf -rW $FILE =~ (R_X86_64_RELATIVE.*){7}
//@ [packed-stripped] input: readelf -rW $FILE =~ \.relr\.dyn
//@ [fixed-stripped clang-fixed-mold] input: readelf -rW $FILE !~ RELATIVE|\.rela\.text
//@ hot: interpret
#include "support/fixture.h"

enum { ADD, MULTIPLY, RARE, LOOP, HALT };

FUNCTION u64 interpret(const unsigned char *code, u64 x) {
    static const void *const handlers[] = {&&add, &&multiply, &&rare, &&loop, &&halt};
    const unsigned char *pc = code;
    int rounds = 64;
    goto *handlers[*pc++];
add:
    HOT();
    x += 3;
    goto *handlers[*pc++];
multiply:
    HOT();
    x *= 5;
    goto *handlers[*pc++];
rare:
    x ^= x >> 7;
    goto *handlers[*pc++];
loop:
    if (--rounds) pc = code;
    goto *handlers[*pc++];
halt:
    return x;
}

u64 step(u64 i, int all) {
    unsigned char code[] = {ADD, all ? RARE : ADD, MULTIPLY, LOOP, HALT};
    return interpret(code, i);
}
