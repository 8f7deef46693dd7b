// Conditional, indirect and guaranteed tail calls, with all six argument registers live.
//@ build clang-Os: clang-22 -Os
//@ build clang-Os-fixed-stripped: clang-22 -Os -fno-pie -no-pie -fuse-ld=lld => strip
//@ code conditional: j(e|ne|a|b|ae|be) <(sum|product)>
//@ code indirect: jmp \*
//@ code add: jmp \*
//@ moved: conditional indirect
//@ hot: add
#include "support/fixture.h"

#define SIX u64 a, u64 b, u64 c, u64 d, u64 e, u64 f

FUNCTION u64 sum(SIX) { return a + 2 * b + 3 * c + 5 * d + 7 * e + 11 * f; }
FUNCTION u64 product(SIX) { return a * b + c * d + e * f; }
FUNCTION u64 conditional(SIX) { return a < 200 ? sum(a, b, c, d, e, f) : product(a, b, c, d, e, f); }

u64 (*targets[])(SIX) = {sum, product};
FUNCTION u64 indirect(SIX) { return targets[a >= 200](a, b, c, d, e, f); }

extern u64 (*const handlers[])(const char *, u64);
#define NEXT(x) __attribute__((musttail)) return handlers[(int)*pc](pc + 1, x)

FUNCTION u64 add(const char *pc, u64 x) {
    HOT();
    NEXT(x + 3);
}
FUNCTION u64 rare(const char *pc, u64 x) { NEXT(x * 9); }
FUNCTION u64 halt(const char *pc, u64 x) { return x + *pc; }
u64 (*const handlers[])(const char *, u64) = {add, rare, halt};

u64 step(u64 i, int all) {
    char code[] = {0, all, 0, 2, 1};
    u64 a = all ? 2 * i : i;
    return conditional(a, 2, 3, 4, 5, 6) + indirect(a, 6, 5, 4, 3, 2) + add(code, i);
}
