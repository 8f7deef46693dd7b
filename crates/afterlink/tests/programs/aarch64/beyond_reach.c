// `b` and `bl` reach 128 MiB, and copies lie above all code and data. A function that is too far below, or that calls one,
// stays where it is. The linker joins the two ends of this file with veneers.
//@ build bfd: gcc -Wl,--section-start=.far=0x9000000
//@ build lld-stripped: clang-22 -fuse-ld=lld -Wl,--section-start=.far=0x7000000 => strip
//@ build filled: gcc -DFILLED
//@ [bfd filled] input: nm $FILE =~ veneer
//@ [bfd filled] pinned: step low
//@ [lld-stripped] moved: step low
//@ moved: high
#include "support/fixture.h"

FUNCTION u64 low(u64 x) {
    return x * 3;
}

#ifdef FILLED
// 132 MiB of real code, in functions of 1 MiB. It lies between the other two.
__asm__(".section .text.zz, \"ax\"\n"
        ".rept 132; .cfi_startproc; .fill 262143, 4, 0x91000400; ret; .cfi_endproc; .endr\n"
        ".text");
#endif

FUNCTION __attribute__((section(".far"))) u64 high(u64 x) {
    return x % 3 ? low(x) + 5 : x;
}

u64 step(u64 i, int all) {
    return high(i) + all;
}
