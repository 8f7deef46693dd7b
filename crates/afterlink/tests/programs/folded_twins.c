// Two functions that are the same but for where they lie, and two more that differ only in what they name.
//@ build gcc-stripped: gcc => strip
//@ build clang-fixed-stripped: clang-22 -fno-pie -no-pie => strip
//@ passes: fold
//@ moved: left right other_data other_callee
#include "support/fixture.h"

u64 total, other_total;

FUNCTION u64 add_depth(u64 x) { return x + stack_depth(); }
FUNCTION u64 negate(u64 x) { return -x; }

#define BODY(sum, callee)                    \
    {                                        \
        sum += x;                            \
        if (x % 7 == 6) return callee(x) + 1; \
        return sum * 3;                      \
    }

FUNCTION u64 left(u64 x) BODY(total, add_depth)
FUNCTION u64 right(u64 x) BODY(total, add_depth)
FUNCTION u64 other_data(u64 x) BODY(other_total, add_depth)
FUNCTION u64 other_callee(u64 x) BODY(total, negate)

u64 (*volatile table[])(u64) = {left, right, other_data, other_callee};

u64 step(u64 i, int all) {
    u64 x = all ? i : i % 5;
    CHECK(table[0] != table[1]);
    return mix(mix(left(x), right(x)), table[i % 4](x));
}
