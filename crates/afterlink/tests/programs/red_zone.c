// Locals live below the stack pointer, across branches, a table jump and up to a tail call.
//@ build gcc: gcc
//@ build clang-stripped: clang-22 => strip
//@ code leaf: -0x\w+\(%rsp
//@ code leaf: jmp \*
//@ code before_tail_call: -0x\w+\(%rsp.*jmp \*
//@ moved: leaf before_tail_call
#include "support/fixture.h"

static inline __attribute__((always_inline)) u64 shuffle(u64 x, u64 kinds) {
    volatile u64 slots[14];
    for (int n = 0; n < 14; n++) slots[n] = x + n;
    for (int n = 0; n < 14; n++) {
        switch (slots[n] % kinds) { EIGHT_CASES(x) }
        slots[13 - n] ^= x;
    }
    return x + slots[0] + slots[13];
}

FUNCTION u64 leaf(u64 x, u64 kinds) { return shuffle(x, kinds); }

FUNCTION u64 before_tail_call(u64 x, u64 kinds, u64 (*next)(u64, u64)) {
    return next(shuffle(x, kinds), kinds);
}

u64 step(u64 i, int all) { return before_tail_call(i, all ? 9 : 3, leaf) + 1; }
