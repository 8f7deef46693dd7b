// A leaf reaches a large frame only through the frame pointer, while signals use the
// stack below it.
//@ build gcc: gcc -O0 -fno-omit-frame-pointer
//@ build clang-stripped: clang-22 -fno-omit-frame-pointer => strip
//@ code leaf: mov %rsp,%rbp;.* sub \$0x\w+,%rsp.*\(%rbp
//@ moved: leaf
#include "support/fixture.h"
#include "support/timer.h"

FUNCTION u64 leaf(u64 x) {
    volatile u64 slots[64];
    for (int n = 0; n < 64; n++) slots[n] = x * n;
    for (int n = 0; n < 64; n++) x = slots[n] % 2 ? x + slots[63 - n] : x ^ n;
    return x;
}

static void use_stack(void) { leaf(12345); }

u64 step(u64 i, int all) {
    if (i == 0) start_timer(use_stack);
    u64 result = leaf(i + all);
    while (ticks < 40) CHECK(leaf(i + all) == result);
    return result;
}
