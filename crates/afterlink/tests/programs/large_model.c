// In the large code model, each function finds the GOT from its own address.
//@ build gcc: gcc -mcmodel=large -fPIC
//@ build clang-shared-stripped: clang-22 -mcmodel=large -fPIC -shared -fuse-ld=lld => strip
//@ build gcc-fixed: gcc -mcmodel=large -fno-pie -no-pie
//@ [gcc clang-shared-stripped] code work: lea [^;]*<work(\+0x\w+)?>.*movabs
//@ [gcc-fixed] code work: movabs.*call \*
//@ [gcc-fixed] moved: work
#include "support/fixture.h"

u64 total;

FUNCTION u64 accumulate(u64 x) { return total += x; }

FUNCTION u64 work(unsigned kind, u64 x) {
    switch (kind) { EIGHT_CASES(x) }
    return accumulate(x) + 1;
}

// Uses no address, so there is something to move whatever happens to the rest.
FUNCTION u64 kind_of(u64 i, int all) { return i % (all ? 9 : 3); }

u64 step(u64 i, int all) { return work(kind_of(i, all), i); }
