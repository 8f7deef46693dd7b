// A branch skips a lock prefix, so two valid decodings overlap.
//@ build gcc: gcc
//@ build gcc-stripped: gcc => strip
//@ code increment: je <increment\+0x5>; lock incq
//@ pinned: increment
//@ moved: step
#include "support/fixture.h"

EXTERN void increment(u64 *counter, int threaded);
ASM_FUNCTION(increment, "test %esi, %esi; je 1f; lock; 1: incq (%rdi); ret");

u64 step(u64 i, int all) {
    increment(&i, all && i % 2);
    return i;
}
