// Arguments and results pass through thunks whose only visible path is an endless loop.
//@ build gcc: gcc -mindirect-branch=thunk -mfunction-return=thunk -fcf-protection=none
//@ build gcc-calls: gcc -mindirect-branch=thunk -fcf-protection=none
//@ build clang: clang-22 -mretpoline
//@ moved: apply
//@ seeds: 4
#include "support/fixture.h"

FUNCTION u64 sum(u64 a, u64 b, u64 c, u64 d) { return a + 3 * b + 5 * c + 7 * d; }
u64 (*volatile handler)(u64, u64, u64, u64) = sum;

FUNCTION u64 small(u64 x) { return x * 3 + 1; }

FUNCTION u64 apply(u64 x, u64 y) {
    if (x % 8) return x ^ y;
    u64 z = small(y);
    return handler(z, x, 11, y) + x * y;
}

u64 step(u64 i, int all) { return handler(apply(i, i + 2), small(i), 4, i); }
