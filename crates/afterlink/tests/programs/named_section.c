// The program tests whether a return address lies between a section's bounds. Another
// section, whose bounds nothing uses, is ordinary code.
//@ build gcc: gcc
//@ build clang-lld-stripped: clang-22 -fuse-ld=lld => strip
//@ build fixed-gold-stripped: gcc -fno-pie -no-pie -fuse-ld=gold => strip
//@ input: readelf -SW $FILE =~ trusted PROGBITS [^;]* AX
//@ input: readelf -SW $FILE =~ elsewhere PROGBITS [^;]* AX
//@ pinned: member second_member
//@ hot: outsider
#include "support/fixture.h"

extern const char __start_trusted[], __stop_trusted[];

FUNCTION u64 caller_is_trusted(void) {
    const char *caller = __builtin_return_address(0);
    return caller >= __start_trusted && caller < __stop_trusted;
}

FUNCTION __attribute__((section("trusted"))) u64 member(u64 x) { return x + caller_is_trusted(); }

FUNCTION __attribute__((section("trusted"))) u64 second_member(u64 x) {
    return x + 2 * caller_is_trusted();
}

FUNCTION __attribute__((section("elsewhere"))) u64 outsider(u64 x) {
    HOT();
    return x + caller_is_trusted();
}

u64 step(u64 i, int all) {
    CHECK(member(i) == i + 1 && second_member(i) == i + 2 && outsider(i) == i);
    return i + all;
}
