// Copies lie above the zero-filled data, so too much of that puts every function beyond a branch's reach.
//@ build within-reach: gcc -DMIB=120
//@ build beyond-reach: gcc -DMIB=200
//@ [within-reach] hot: step
//@ [beyond-reach] refused: 128 MiB
#include "support/fixture.h"

char zeros[MIB << 20];

u64 step(u64 i, int all) {
    HOT();
    return ++zeros[i % 3 << 25] + all;
}
