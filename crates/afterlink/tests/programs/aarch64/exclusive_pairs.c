// A store between `ldxr` and `stxr` may make the pair fail for ever. QEMU is more forgiving than a processor, so it is
// the checker that must find no counter there: it refuses one, and the functions then would not move.
//@ build gcc: gcc -march=armv8-a -mno-outline-atomics
//@ build clang: clang-22 -march=armv8-a -mno-outline-atomics
//@ code exchanges: ldaxr .* b\.ne .* stlxr
//@ input: "$AFTERLINK" instrument $FILE -o counted --profile counted.live --json =~ "checker_rejections": ?0\b
//@ moved: exchanges saturates
#include "support/fixture.h"

static u64 shared;

FUNCTION u64 exchanges(u64 expected, u64 wanted) {
    __atomic_compare_exchange_n(&shared, &expected, wanted, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    return expected;
}

// Both ways from the load to the store need a count, and neither may hold one.
EXTERN HIDDEN u64 saturates(u64 *word);
ASM_FUNCTION(saturates,
             "1: ldxr x1, [x0]\n cmp x1, #150\n b.hs 2f\n add x1, x1, #2\n"
             "2: stxr w2, x1, [x0]\n cbnz w2, 1b\n mov x0, x1\n ret");

u64 step(u64 i, int all) {
    return exchanges(i, i + all) + saturates(&shared);
}
