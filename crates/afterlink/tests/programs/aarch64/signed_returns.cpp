// `paciasp` signs the return address with the stack pointer, and CFI says at each instruction whether it has. That must
// follow the blocks into any order. The B key and tagged frames each add a letter to the CIE.
//@ build gcc: g++ -mbranch-protection=pac-ret
//@ build gcc-leaves-stripped: g++ -mbranch-protection=pac-ret+leaf -march=armv8.3-a => strip
//@ build clang: clang++-22 -mbranch-protection=pac-ret
//@ build b-key: clang++-22 -mbranch-protection=pac-ret+b-key -fuse-ld=lld -DTAGGED
//@ input: readelf -wf $FILE =~ negate_ra_state
//@ [b-key] input: readelf -wf $FILE =~ "zRB".*"zRG"|"zRG".*"zRB"
//@ env: QEMU_CPU=max,pauth-impdef=on
//@ hot: thrower middle step
//@ seeds: 3
#include "support/fixture.h"

FUNCTION u64 thrower(u64 x) {
    HOT();
    if (x % 40 == 7) throw x;
    return x + stack_depth();
}

// Its first path returns before anything is signed.
FUNCTION u64 middle(u64 x) {
    if (x % 3 == 0) return x;
    HOT();
    return x % 5 == 0 ? thrower(x + 1) * 3 : thrower(x) + 1;
}

#ifdef TAGGED
ASM_FUNCTION(tagged, ".cfi_mte_tagged_frame\n ret");
#endif

u64 step(u64 i, int) {
    HOT();
    try {
        return middle(i);
    } catch (u64 thrown) {
        return ~thrown;
    }
}
