// Clang keeps values in r11 across a call to a `no_caller_saved_registers` function.
//@ build clang: clang-22 -mgeneral-regs-only
//@ moved: work
#include "support/fixture.h"

#define KEEPS __attribute__((no_caller_saved_registers))
volatile u64 calls, in[10];
FUNCTION KEEPS void note(void) { calls++; }
void (*volatile hook)(void) KEEPS = note;

FUNCTION u64 work(u64 x) {
    u64 a = in[0], b = in[1], c = in[2], d = in[3], e = in[4], f = in[5], g = in[6], h = in[7], i = in[8], j = in[9];
    if (x & 1) hook();
    in[0] = b + x, in[1] = c, in[2] = d, in[3] = e, in[4] = f, in[5] = g, in[6] = h, in[7] = i, in[8] = j, in[9] = a;
    return a;
}

u64 step(u64 i, int all) { return work(i) + 1; }
