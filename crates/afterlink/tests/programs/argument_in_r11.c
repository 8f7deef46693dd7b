// `preserve_none` passes its eleventh argument in r11, and a function that hands it on never names r11.
//@ build clang: clang-22
//@ code work: call \*
//@ moved: work
//@ seeds: 3
#include "support/fixture.h"

#define NONE __attribute__((preserve_none))
#define PARAMETERS u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g, u64 h, u64 i, u64 j, u64 k

FUNCTION NONE u64 last(PARAMETERS) { return a + k; }
NONE u64 (*volatile handler)(PARAMETERS) = last;
FUNCTION NONE u64 work(PARAMETERS) { return handler(a, b, c, d, e, f, g, h, i, j, k) + 1; }

FUNCTION u64 small(u64 x) { return x * 3 + 1; }

u64 step(u64 i, int all) { return work(i, 2, 3, 4, 5, 6, 7, 8, 9, 10, small(i)) + 1; }
