// Two functions with the same bytes must keep different addresses.
//@ build gcc: gcc
//@ build clang-fixed-stripped: clang-22 -fno-pie -no-pie => strip
//@ code left: >:; imul %rdi,%rdi; lea 0x7\(%rdi\),%rax; ret
//@ code right: >:; imul %rdi,%rdi; lea 0x7\(%rdi\),%rax; ret
//@ moved: left right
#include "support/fixture.h"

FUNCTION u64 left(u64 x) { return x * x + 7; }
FUNCTION u64 right(u64 x) { return x * x + 7; }

u64 (*volatile table[])(u64) = {left, right};

u64 step(u64 i, int all) {
    CHECK(table[0] != table[1] && table[0] == left && table[1] == right);
    return table[i % 2](i + all);
}
