// A library calls its own export, which a preloaded library replaces.
//@ build lazy: gcc -fPIC -shared
//@ build now-lld-stripped: clang-22 -fPIC -shared -fsemantic-interposition -fuse-ld=lld -Wl,-z,now => strip
//@ build lazy-mold: gcc -fPIC -shared -fuse-ld=mold -Wl,-z,lazy
//@ before: $CC -DPART -fPIC -shared -o replacement.so
//@ env: LD_PRELOAD=./replacement.so
//@ code step: call <replaceable[@$]plt>
//@ hot: step kept
#include "support/fixture.h"

#ifdef PART
u64 replaceable(u64 x) { return x + 1000; }
#else
FUNCTION u64 replaceable(u64 x) { return x; }

FUNCTION u64 kept(u64 x) {
    HOT();
    return x * 3;
}

u64 step(u64 i, int all) {
    HOT();
    CHECK(replaceable(i) == i + 1000);
    return kept(i + all);
}
#endif
