// A function's last instruction is a call, so its return address lies outside it.
//@ build gcc: g++
//@ build clang-stripped: clang++-22 -fuse-ld=lld => strip
//@ code always_throws: call <__cxa_throw@plt>; ;
//@ code checked: call <always_throws>; ;
//@ moved: always_throws checked
//@ seeds: 3
#include "support/fixture.h"

FUNCTION __attribute__((noreturn)) void always_throws(u64 x) { throw x; }

FUNCTION u64 checked(u64 x) {
    if (x % 4 == 0) always_throws(x);
    return x * 3;
}

FUNCTION u64 never_aborts(u64 x) {
    if (x > 1000) abort();
    return x + 1;
}

u64 step(u64 i, int all) {
    try {
        return checked(all ? never_aborts(i) : i);
    } catch (u64 thrown) {
        return thrown + 7;
    }
}
