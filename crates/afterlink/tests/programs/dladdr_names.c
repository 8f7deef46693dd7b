// `dladdr` names return addresses in hot and cold copies as in the originals, and `dlsym` finds what it did.
//@ build gnu-hash-stripped: gcc -rdynamic -Wl,--hash-style=gnu => strip
//@ build sysv-hash-fixed: gcc -rdynamic -fno-pie -no-pie -Wl,--hash-style=sysv
//@ build both-lld: clang-22 -rdynamic -fuse-ld=lld -Wl,--hash-style=both
//@ build versioned-library: gcc -fPIC -shared -Wl,--default-symver,-soname,libnames.so
//@ build musl-gnu-hash: musl-gcc -rdynamic -Wl,--hash-style=gnu
//@ build musl-sysv-hash: musl-gcc -rdynamic -Wl,--hash-style=sysv
//@ hot: inner outer
//@ edit: strip $FILE
#include "support/fixture.h"

#include <dlfcn.h>

FUNCTION u64 print_caller(void) {
    Dl_info info;
    CHECK(dladdr(__builtin_return_address(0), &info));
    return printf("%s\n", info.dli_sname ? info.dli_sname : "unnamed");
}

static INTACT u64 unexported(void) { return print_caller() + 1; }

FUNCTION u64 inner(u64 x) {
    HOT();
    return x + (x % 512 == 0 ? print_caller() : 0);
}

FUNCTION u64 outer(u64 rounds, u64 rare) {
    u64 sum = print_caller();
    for (u64 n = 0; n < rounds; n++) {
        sum += inner(n);
        if (n == rare) sum += print_caller();
        HOT();
    }
    return sum;
}

// The same bytes under two names.
FUNCTION u64 left(void) { return print_caller() * 3; }
FUNCTION u64 right(void) { return print_caller() * 3; }

u64 step(u64 i, int all) {
    CHECK(dlsym(RTLD_DEFAULT, "inner") == inner && dlsym(RTLD_DEFAULT, "outer") == outer);
    CHECK(!dlsym(RTLD_DEFAULT, "unexported"));
    return outer(64, all ? i : 99) + unexported() + left() + right();
}
