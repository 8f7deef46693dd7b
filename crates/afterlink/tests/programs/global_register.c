// A global variable lives in a register that calls may usually destroy, and a handler seems to have destroyed it.
//@ build gcc: gcc -ffixed-r11
//@ moved: handler
//@ seeds: 3
#include "support/fixture.h"

register u64 total __asm__("r11");
volatile u64 cells[8];

static void note(u64 x) { cells[7] = x; }
void (*volatile hook)(u64) = note;

FUNCTION u64 handler(u64 a, u64 b) {
    u64 c = cells[1], d = cells[2], e = cells[3];
    if (cells[0]) {
        hook(a + 1);
        if (cells[5]) hook(b);
    }
    return a * c + b * d + e;
}
u64 (*volatile dispatch)(u64, u64) = handler;

FUNCTION u64 accumulate(u64 x) {
    total = total * 3 + x;
    u64 result = dispatch(x, 5);
    return result + total;
}

u64 step(u64 i, int all) {
    cells[0] = i % 100 == 0, cells[1] = i, total = i;
    return accumulate(i);
}
