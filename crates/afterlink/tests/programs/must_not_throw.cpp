// gcc marks a call that must not throw by leaving it out of the call-site table.
//@ build gcc: g++
//@ build clang-stripped: clang++-22 => strip
//@ [gcc] input: objdump --disassemble=sealed $FILE !~ terminate
//@ [clang-stripped] code sealed: __clang_call_terminate
//@ hot: sealed
//@ seeds: 3
#include "support/fixture.h"

#include <exception>

FUNCTION void maybe_throw(bool really) {
    if (really) throw 1;
}

FUNCTION u64 sealed(bool caught, bool escaping) noexcept {
    HOT();
    u64 result = 1;
    try {
        maybe_throw(caught);
    } catch (...) {
        result = 2;
    }
    maybe_throw(escaping);
    return result;
}

// Through a pointer that may throw, so that the caller keeps its handler.
u64 (*volatile call_sealed)(bool, bool) = sealed;

u64 step(u64 i, int all) {
    std::set_terminate([] {
        puts("terminated");
        exit(0);
    });
    try {
        return call_sealed(i % 8 == 0, all && i == 100);
    } catch (...) {
        fail("the exception stops at the noexcept function");
    }
}
