// Two files each have a static `helper` with a cold part, so names do not identify parents.
//@ build two-files: g++ part.o
//@ build lto-static-libstdcxx: g++ -flto part.o -static-libstdc++
//@ build no-local-symbols: g++ part.o => strip -x
//@ [two-files no-local-symbols] before: $CC -DPART -c -o part.o
//@ [lto-static-libstdcxx] before: $CC -DPART -flto -c -o part.o
//@ input: nm $FILE =~ (helper\S*\.cold.*){2}
//@ [two-files no-local-symbols] moved: _ZL6helperm
//@ moved: step
#include "support/fixture.h"

#ifdef PART
#define FACTOR 3
#else
#define FACTOR 5
#endif

static INTACT u64 helper(u64 x) {
    if (x % 64 == FACTOR + 32) throw x * FACTOR;
    return x + FACTOR;
}

#ifdef PART
FUNCTION u64 other(u64 x) { return helper(x) + 1; }
#else
EXTERN u64 other(u64 x);

u64 step(u64 i, int all) {
    try {
        return helper(all ? i : i % 32) * other(i);
    } catch (u64 thrown) {
        return thrown;
    }
}
#endif
