// The checker refuses an output in which one instruction of the copies is spoiled.
//@ build gcc: g++ -fPIC -shared -nostartfiles -mbranch-protection=bti -Wl,-z,force-bti
//@ needs: perl
// `bti j` becomes `nop`, at a case or at a landing pad.
//@ output: support/spoil_word.sh $FILE d503249f d503201f =~ leads to no landing marker
// `madd x0, x0, x1, x2` takes `x3`.
//@ output: support/spoil_word.sh $FILE 9b010800 9b010c00 =~ differs from the original
// `add x0, x1, #0x123` becomes `sub`.
//@ output: support/spoil_word.sh $FILE 91048c20 d1048c20 =~ differs from the original
//@ moved: computes catches
#include "support/fixture.h"

EXTERN HIDDEN u64 computes(u64, u64, u64);
ASM_FUNCTION(computes, "madd x0, x0, x1, x2\n mov x1, x0\n add x0, x1, #0x123\n ret");

FUNCTION void throws(u64 x) {
    if (x % 20 == 0) throw x;
}

FUNCTION u64 catches(u64 x) {
    try {
        throws(x);
    } catch (u64 thrown) {
        return thrown + 1;
    }
    return x;
}

u64 step(u64 i, int all) {
    return computes(i, catches(i), all);
}
