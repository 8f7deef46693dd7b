// Speculative load hardening compares the address that a call returned to with the one that it expects, and spoils
// the stack pointer if they differ. At a fixed address, the expected one is a plain number.
//@ build movable: clang-22 -mspeculative-load-hardening
//@ build fixed: clang-22 -mspeculative-load-hardening -fno-pie -no-pie
//@ [fixed] code caller: call <callee>;.* cmp \$0x[0-9a-f]{6},%r
//@ moved: callee
//@ [movable] pinned: caller
#include "support/fixture.h"

static volatile u64 cells[4] = {3, 5, 7, 11};

FUNCTION u64 callee(u64 x) { return x % 3 ? cells[x % 4] : x; }
FUNCTION u64 caller(u64 x) { return callee(callee(x) + 1) + cells[x % 4]; }

u64 step(u64 i, int all) { return caller(i); }
