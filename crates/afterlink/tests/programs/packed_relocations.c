// A pointer at an odd address cannot be packed, so both relocation tables name functions.
//@ build bfd: gcc -Wl,-z,pack-relative-relocs
//@ build lld-stripped: clang-22 -fuse-ld=lld -Wl,-z,pack-relative-relocs => strip
//@ input: readelf -rW $FILE =~ [13579bdf] 0+8 R_X86_64_RELATIVE.*\.relr\.dyn
//@ hot: twice square
#include "support/fixture.h"

FUNCTION u64 twice(u64 x) {
    HOT();
    return 2 * x;
}

FUNCTION u64 square(u64 x) {
    HOT();
    return x * x;
}

u64 (*volatile aligned)(u64) = twice;

volatile struct __attribute__((packed)) {
    char tag;
    u64 (*function)(u64);
} odd __attribute__((aligned(8))) = {1, square};

u64 step(u64 i, int all) { return aligned(i) + odd.function(i + all); }
