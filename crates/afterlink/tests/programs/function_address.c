// A function's address is the same in hot code, cold code, data, a relative table and dlsym.
//@ build pie: gcc -rdynamic
//@ build fixed-stripped: gcc -rdynamic -fno-pie -no-pie => strip
//@ build shared-mold: clang-22 -fPIC -shared -fuse-ld=mold -Wl,-Bsymbolic
//@ input: readelf --dyn-syms -W $FILE =~ FUNC GLOBAL DEFAULT \d+ target
//@ hot: target
//@ moved: from_hot_code
#include "support/fixture.h"

#include <dlfcn.h>

FUNCTION u64 target(u64 x) {
    HOT();
    return x * 3;
}

extern HIDDEN const int relative;
__asm__(".set local_target, target; .pushsection .rodata; .p2align 2\n"
        "relative: .long local_target - .; .popsection");

u64 (*volatile in_data)(u64) = target;

#define TAKES_ADDRESS(name)     \
    FUNCTION void *name(void) { \
        void *address = target; \
        OPAQUE(address);        \
        return address;         \
    }
TAKES_ADDRESS(from_hot_code)
TAKES_ADDRESS(from_cold_code)

u64 step(u64 i, int all) {
    void *address = from_hot_code();
    CHECK(address == in_data);
    if (all) {
        CHECK(address == from_cold_code());
        CHECK(address == dlsym(RTLD_DEFAULT, "target"));
        CHECK((u64)address == (u64)&relative + relative);
    }
    return in_data(i);
}
