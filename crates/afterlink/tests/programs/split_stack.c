// `__morestack` calls the rest of a function at one byte past its own return address.
//@ build gold: gcc -fuse-ld=gold part.o
//@ build gold-stripped: gcc -fuse-ld=gold part.o => strip
//@ before: $CC -DPART -fsplit-stack -c -o part.o
//@ code recurse: call <__morestack>; ret
//@ pinned: recurse
//@ moved: step
#include "support/fixture.h"

#ifdef PART
FUNCTION u64 recurse(u64 depth) {
    volatile u64 frame[64];
    frame[depth % 64] = depth;
    return depth ? recurse(depth - 1) * 3 + frame[depth % 64] : 1;
}
#else
EXTERN u64 recurse(u64 depth);

u64 step(u64 i, int all) { return recurse(all ? 10 * i : i) + 1; }
#endif
