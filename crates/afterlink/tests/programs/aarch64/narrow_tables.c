// Jump tables hold bytes or halfwords, scaled and added to a label. They cannot reach a copy's blocks, so its own are wider.
// Their address may come by way of the stack or a vector register, and the copy then uses the original.
//@ build gcc: gcc
//@ build gcc-fixed-stripped: gcc -fno-pie -no-pie => strip
//@ build clang: clang-22
//@ [gcc] code bytes: ldrb .* sxtb #2; br
//@ [gcc] code halfwords: ldrh .* sxth #2; br
//@ [clang] code mostly_one_case: ldrb .* lsl #2;.* br
//@ [clang] code halfwords: ldrsw .* br
//@ hot: bytes halfwords hoisted
//@ moved: smuggles
//@ passes: promote-cases
//@ seeds: 2
#include "support/fixture.h"

#define LONG_CASE() __asm__ volatile(FOUR_TIMES_TEXT(FOUR_TIMES_TEXT(FOUR_TIMES_TEXT(FOUR_TIMES_TEXT("nop\n")))))
#define FOUR_TIMES_TEXT(text) text text text text
#define MORE_CASES(x, between)                                             \
    case 8: x += 3; between; break;                                        \
    case 9: x *= 5; between; break;                                        \
    case 10: x ^= 0x55; break;                                             \
    case 11: x -= x >> 2; break;                                           \
    case 12: x *= 11; break;                                               \
    case 13: x ^= x << 7; break;                                           \
    case 14: x += x >> 5; break;                                           \
    case 15: x = -x; break;

FUNCTION u64 bytes(int which, u64 x) {
    switch (which) { EIGHT_CASES(x) MORE_CASES(x, (void)0) }
    HOT();
    return x;
}

FUNCTION u64 halfwords(int which, u64 x) {
    switch (which - 3) { EIGHT_CASES(x) MORE_CASES(x, LONG_CASE()) }
    HOT();
    return x;
}

FUNCTION u64 hoisted(u64 x, int rounds) {
    for (int round = 0; round < rounds; round++) {
        switch ((x + round) & 15) { EIGHT_CASES(x) MORE_CASES(x, (void)0) }
        HOT();
    }
    return x;
}

FUNCTION u64 mostly_one_case(unsigned which, u64 x) {
    switch (which) { EIGHT_CASES(x) MORE_CASES(x, (void)0) }
    return x;
}

EXTERN HIDDEN u64 smuggles(u64 which);
ASM_FUNCTION(smuggles,
             "adrp x1, .Loffsets\n add x1, x1, :lo12:.Loffsets\n fmov d0, x1\n mov x1, #0\n fmov x1, d0\n"
             "ldrb w1, [x1, w0, uxtw]\n adr x2, 1f\n add x1, x2, w1, sxtb #2\n br x1\n"
             "1: add x0, x0, #7\n2: add x0, x0, #9\n3: ret\n"
             ".pushsection .rodata\n.Loffsets: .byte 0, (2b - 1b) / 4, (3b - 1b) / 4\n.popsection");

u64 step(u64 i, int all) {
    int which = all ? i % 21 - 1 : i % 21;
    i += mostly_one_case(all || i % 9 == 0 ? i % 17 : 5, i);
    return bytes(which, i) + halfwords(which, i) + hoisted(i, 100) + smuggles(i % 3);
}
