// The call through a descriptor of thread-local storage keeps every register but `x0` and `x30`, and compilers rely on it.
//@ build gcc: gcc -fPIC -shared
//@ build clang-stripped: clang-22 -fPIC -shared => strip
//@ input: readelf -rW $FILE =~ R_AARCH64_TLSDESC
//@ moved: many_live
//@ seeds: 2
#include "support/fixture.h"

__thread u64 total;

FUNCTION double many_live(u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g, u64 h, double scale) {
    total += a;
    return scale * (total + a * b + c * d + e * f + g * h);
}

u64 step(u64 i, int all) {
    return many_live(i, i + 1, i + 2, i + 3, i + 4, i + 5, i + 6, all, 1.5);
}
