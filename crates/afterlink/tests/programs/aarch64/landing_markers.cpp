// With branch target identification, an indirect branch faults unless it lands on `bti` or `paciasp`. That holds for the
// new code too. Debian's start files lack the property, so these libraries do without them.
//@ build gcc-stripped: g++ -fPIC -shared -nostartfiles -mbranch-protection=standard -Wl,-z,force-bti => strip
//@ build clang: clang++-22 -fPIC -shared -nostartfiles -mbranch-protection=bti -fuse-ld=lld
//@ input: readelf -n $FILE =~ feature: BTI
//@ env: QEMU_CPU=max,pauth-impdef=on
//@ hot: through_pointer selects catches
//@ seeds: 2
#include <setjmp.h>
#include <signal.h>

#include "support/fixture.h"

FUNCTION u64 through_pointer(u64 x) {
    HOT();
    return x * 3;
}

FUNCTION u64 leaf(u64 x) {
    return x + 7;
}

FUNCTION u64 selects(u64 x) {
    switch (x % 16) {
        EIGHT_CASES(x)
        case 8: x += 3; break;
        case 9: x *= 5; break;
        case 10: x ^= 0x55; break;
        case 11: x -= x >> 2; break;
        case 12: x *= 11; break;
        case 13: x ^= x << 7; break;
    }
    HOT();
    return x;
}

FUNCTION void throws(u64 x) {
    if (x % 50 == 0) throw x;
}

FUNCTION u64 catches(u64 x) {
    try {
        throws(x);
    } catch (u64 thrown) {
        x = 2 * thrown + 1;
    }
    HOT();
    return x;
}

EXTERN HIDDEN u64 unmarked(u64), jumps_to(u64, u64 (*)(u64));
ASM_FUNCTION(unmarked, "ret");
ASM_FUNCTION(jumps_to, "br x1");

static sigjmp_buf after_fault;

static bool is_enforced() {
    signal(SIGILL, [](int) { siglongjmp(after_fault, 1); });
    bool faults = sigsetjmp(after_fault, 1) != 0 || jumps_to(0, unmarked) != 0;
    signal(SIGILL, SIG_DFL);
    return faults;
}

u64 (*volatile pointers[])(u64) = {through_pointer, leaf, selects, catches};

u64 step(u64 i, int) {
    if (i == 0) CHECK(is_enforced());
    return pointers[i % 4](i / 4) + catches(i);
}
