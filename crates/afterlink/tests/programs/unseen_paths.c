// A hot function with no loop stays in its copy after a branch that training never took.
//@ build gcc: gcc
//@ build clang-stripped: clang-22 => strip
//@ hot: detour
#include "support/fixture.h"

FUNCTION u64 rare(u64 x) { return x * 7; }

FUNCTION u64 detour(u64 x, int all) {
    if (all && x % 3) x = rare(x);
    HOT();
    return x ^ x >> 3;
}

u64 step(u64 i, int all) { return detour(i, all) + 1; }
