// `__regcall` returns results in registers that other conventions destroy, and on one path they come from a callee.
//@ build clang: clang-22
//@ code __regcall3__spread: %rsi
//@ moved: step
//@ seeds: 4
#include "support/fixture.h"

typedef struct {
    u64 a, b, c, d, e;
} Five;

__regcall static Five rarely(u64 x) { return (Five){x, 1, 2, x * 9, x * 11}; }
__regcall Five (*volatile slow)(u64) = rarely;
static volatile u64 calls;

FUNCTION __regcall Five spread(u64 x) {
    if (x % 64 == 63) {
        Five five = slow(x);
        calls++;
        return five;
    }
    return (Five){x + 1, x * 3, x ^ 5, x * 7, x + 9};
}

FUNCTION u64 gather(u64 a, u64 b) { return mix(a, b); }

u64 step(u64 i, int all) {
    Five five = spread(i);
    calls += five.a + five.b + five.c;
    return gather(five.d, five.e) + calls;
}
