// A handler calls through a pointer while the interrupted code is recording the same call.
//@ build gcc: gcc
//@ code apply: call \*
//@ moved: apply interrupt
#include "support/fixture.h"
#include "support/timer.h"

FUNCTION u64 twice(u64 x) { return 2 * x; }
FUNCTION u64 square(u64 x) { return x * x; }
FUNCTION u64 apply(u64 (*function)(u64), u64 x) { return function(x) + 1; }
FUNCTION void interrupt(void) { CHECK(apply(square, 9) == 82); }

u64 step(u64 i, int all) {
    if (i == 0) start_timer(interrupt);
    while (ticks < 80) CHECK(apply(twice, 4) == 9 && apply(square, 4) == 17);
    return apply(all ? square : twice, i);
}
