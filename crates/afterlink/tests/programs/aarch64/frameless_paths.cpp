// Functions whose usual paths call nothing lose their frames, and are inlined into one another. The other paths must find
// the frame records again, and the return addresses that inlined calls never put in the link register.
//@ build gcc: g++
//@ build clang-fixed-stripped: clang++-22 -fno-pie -no-pie => strip
//@ build gcc-signed: g++ -mbranch-protection=standard -fstack-protector-strong
//@ build clang-b-key: clang++-22 -mbranch-protection=pac-ret+b-key+bti
//@ passes: frameless
//@ [gcc clang-fixed-stripped] passes: inline propagate
//@ seeds: 4
#include "support/fixture.h"

#include <stdexcept>

static u64 cells[64];

FUNCTION u64 slow(u64 x) {
    if (x % 7 == 1) throw std::runtime_error("slow");
    char text[32];
    return snprintf(text, sizeof text, "%lu", x) + (stack_depth() << 8);
}

FUNCTION u64 lookup(u64 key, u64 salt, int is_odd) {
    u64 slot = key * 31 + salt, found = cells[slot % 64];
    if (__builtin_expect(is_odd, 0)) found += slow(slot) + (getpid() < 0);
    cells[slot % 64] = found + key;
    return found ^ salt ^ slot;
}

FUNCTION u64 nested(u64 key, int is_odd) {
    u64 found = lookup(key, 5, is_odd);
    if (__builtin_expect(is_odd && found & 1, 0)) found += slow(found);
    return found * 3 + key;
}

FUNCTION bool is_wanted(u64 key, int is_odd) {
    if (key & 1) return false;
    return is_odd ? nested(key, is_odd) & 1 : true;
}

u64 step(u64 i, int all) {
    u64 total = 0;
    int is_odd = all && i % 3 == 0;
    try {
        total += nested(i, is_odd);
        total += is_wanted(i, is_odd) ? nested(i + 1, 0) : 9;
    } catch (const std::runtime_error &) {
        total = total * 3 + 1;
    }
    return total;
}
