// Functions whose usual paths call nothing, and so lose their frames and are inlined into one another. The paths that
// training never takes must find those frames again: for locals, stack arguments, backtraces and exceptions.
//@ build gcc: g++
//@ build gcc-unoptimized: g++ -O0
//@ build gcc-hardened: g++ -fno-omit-frame-pointer -fstack-protector-all -fstack-clash-protection -fcf-protection
//@ build clang-fixed-stripped: clang++-22 -fno-pie -no-pie => strip
//@ build clang-frame-pointer: clang++-22 -fno-omit-frame-pointer
//@ passes: frameless inline
//@ seeds: 4
#include "support/fixture.h"

#include <stdexcept>

static u64 cells[64];

FUNCTION u64 slow(u64 x, u64 *buffer) {
    if (x % 7 == 1) throw std::runtime_error("slow");
    char text[32];
    buffer[1] += snprintf(text, sizeof text, "%lu", x);
    return buffer[0] + buffer[1] + (stack_depth() << 8);
}

// Its frame is larger than the red zone, and escapes only on the slow path.
FUNCTION u64 lookup(u64 key, u64 salt, int is_odd) {
    u64 slot = key * 31 + salt, found = cells[slot % 64];
    if (__builtin_expect(is_odd, 0)) {
        u64 buffer[40];
        buffer[0] = key, buffer[1] = salt;
        found += slow(slot, buffer);
    }
    cells[slot % 64] = found + key;
    return found ^ salt ^ slot;
}

// Divisions and shifts need particular registers, and the last two arguments are on the stack.
FUNCTION u64 crowded(u64 a, u64 b, u64 c, unsigned d, u64 e, u64 f, u64 g, int is_odd) {
    u64 sum = a / (b | 1) + (c << (d & 7));
    for (unsigned round = 0; round < d % 4; round++) sum = sum * e + f % (round + 3);
    if (__builtin_expect(is_odd, 0)) sum += lookup(sum, g, is_odd);
    return sum + a + b + c + d + e + f + g;
}

FUNCTION u64 nested(u64 key, int is_odd) { return lookup(key, 5, is_odd) * 3 + key; }

FUNCTION bool is_wanted(u64 key, int is_odd) {
    if (key & 1) return false;
    return is_odd ? nested(key, is_odd) & 1 : true;
}

u64 step(u64 i, int all) {
    u64 total = 0;
    int is_odd = all && i % 3 == 0;
    try {
        total += nested(i, is_odd);
        total += crowded(i * 77, i, total, i, 3, total >> 2, i + 9, is_odd);
    } catch (const std::runtime_error &) {
        total = total * 3 + 1;
    }
    return is_wanted(i, is_odd && (i * 31 + 5) % 7 != 1) ? total + nested(i + 1, 0) : total;
}
