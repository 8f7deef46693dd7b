// `tbz` reaches 32 KiB, and `cbz` and `b.cond` 1 MiB. A new order of the blocks can put their targets further away.
//@ build bit-tests: gcc -DFILL=3000
//@ build all-branches: gcc -DFILL=90000
//@ code spread: tbz .* cbz .* b\.eq
//@ moved: spread
//@ [bit-tests] seeds: 4
#include "support/fixture.h"

#define TEXT(number) #number
#define LONG_BLOCK(number) ".rept " TEXT(number) "\n add x0, x0, #1\n .endr\n"
#define GUARDED(number, test) test " 1f\n eor x0, x0, #6\n1: tbnz x1, #9, 2f\n b 3f\n2:" LONG_BLOCK(number) "3:\n"

EXTERN HIDDEN u64 spread(u64 value, u64 bits, u64 zero);
ASM_FUNCTION(spread,
             GUARDED(FILL, "tbz x1, #0,") GUARDED(FILL, "cbz x2,") GUARDED(FILL, "cmp x2, #1\n b.eq")
             GUARDED(FILL, "tbnz x1, #1,") GUARDED(FILL, "cbnz w2,") GUARDED(FILL, "tbz x1, #40,") "ret");

u64 step(u64 i, int all) {
    u64 runs_long = i % 64 == 0;
    return spread(i, i % 4 | runs_long << 9 | (all ? i << 38 : 0), all ? i % 3 : 0);
}
