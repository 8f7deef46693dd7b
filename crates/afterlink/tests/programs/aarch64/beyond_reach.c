// `b` and `bl` reach 128 MiB, and copies lie above all code and data. A function that is too far below, or that calls one,
// stays where it is. The linker joins the two ends of this file with veneers.
//@ build bfd: gcc -Wl,--section-start=.far=0x9000000
//@ build lld-stripped: clang-22 -fuse-ld=lld -Wl,--section-start=.far=0x7000000 => strip
//@ [bfd] input: nm $FILE =~ veneer
//@ [bfd] pinned: step low
//@ [lld-stripped] moved: step low
//@ moved: high
#include "support/fixture.h"

FUNCTION u64 low(u64 x) {
    return x * 3;
}

FUNCTION __attribute__((section(".far"))) u64 high(u64 x) {
    return x % 3 ? low(x) + 5 : x;
}

u64 step(u64 i, int all) {
    return high(i) + all;
}
