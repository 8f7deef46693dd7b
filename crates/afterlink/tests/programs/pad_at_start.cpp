// The cold part is nothing but landing pads, so one of them comes first, where an
// offset of zero would mean "no handler".
//@ build gcc: g++
//@ build clang: clang++-22
//@ [gcc] code work.cold: __cxa_begin_catch
//@ [clang] code work: __cxa_begin_catch
//@ hot: work
//@ seeds: 6
#include "support/fixture.h"

static u64 destroyed;

struct Guard {
    ~Guard() { destroyed++; }
};

FUNCTION void maybe_throw(bool really) {
    if (really) throw 1;
}

FUNCTION void work(u64 rounds, u64 failing) {
    for (u64 n = 0; n < rounds; n++) {
        HOT();
        try {
            Guard guard;
            maybe_throw(n == failing);
        } catch (int) {
            destroyed += 1000;
        }
    }
}

u64 step(u64 i, int all) {
    work(64, all ? i % 20 : i == 0 ? 0 : 99);
    return destroyed;
}
