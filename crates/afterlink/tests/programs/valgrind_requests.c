// Valgrind knows a request by the bytes of five instructions that do nothing, and then uses registers that seem dead.
//@ build gcc: gcc
//@ build clang: clang-22
//@ needs: valgrind /usr/include/valgrind/valgrind.h
//@ output: valgrind -q --tool=none ./$FILE all 2>&1 =~ requests answered: 200;
//@ moved: is_watched
//@ seeds: 3
#include "support/fixture.h"

#include <valgrind/valgrind.h>

FUNCTION u64 small(u64 x) { return x * 3 + 1; }
FUNCTION u64 is_watched(void) { return RUNNING_ON_VALGRIND; }

u64 step(u64 i, int all) {
    static u64 answered;
    u64 x = small(i);
    answered += RUNNING_ON_VALGRIND & is_watched();
    if (i == 199 && answered) fprintf(stderr, "requests answered: %lu\n", answered);
    return x;
}
