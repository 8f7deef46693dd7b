// `preserve_none` passes arguments in registers that other callees ignore. One is computed after an inlined call, in a
// block before the call through a pointer.
//@ build clang: clang-22
//@ moved: caller
//@ seeds: 3
#include "support/fixture.h"

#define NONE __attribute__((preserve_none))
#ifdef __aarch64__
#define PARAMETERS u64 a, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64 z
#define FIRST 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17
#else
#define PARAMETERS u64 a, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64 z
#define FIRST 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
#endif

FUNCTION NONE u64 target(PARAMETERS) { return a + z; }
NONE u64 (*volatile usual)(PARAMETERS) = target;
NONE u64 (*volatile other)(PARAMETERS) = target;
volatile u64 gate;

__attribute__((weak)) u64 helper(u64 x, u64 y) { return x + y; }

FUNCTION NONE u64 caller(u64 x) {
    u64 z = helper(x, 3) * 1234567;
    if (gate & 1) {
        other(FIRST, z);
        return puts("rare");
    }
    return gate & 2 ? 1 : usual(FIRST, z) + 1;
}

u64 step(u64 i, int all) { return caller(i); }
