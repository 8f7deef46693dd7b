// Each block has its own FDE and its own call sites, whose stated length runs on over the tables that follow.
//@ build unoptimized: clang++-22 -O0 -fbasic-block-sections=all -ffunction-sections -fuse-ld=lld
//@ build optimized-fixed: clang++-22 -fbasic-block-sections=all -fno-pie -no-pie
//@ moved: first second
//@ seeds: 3
#include "support/fixture.h"

static u64 destroyed;

struct Guard {
    u64 weight;
    ~Guard() { destroyed += weight; }
};

FUNCTION u64 checked(u64 x) {
    if (x > 5) throw x;
    return x;
}

#define BODY(bit)                                 \
    {                                             \
        Guard guard{x + bit};                     \
        if (x & bit) return checked(x);           \
        try {                                     \
            return checked(x + bit);              \
        } catch (u64 caught) {                    \
            return caught * 3;                    \
        }                                         \
    }

FUNCTION u64 first(u64 x) BODY(1)
FUNCTION u64 second(u64 x) BODY(2)

u64 step(u64 i, int all) {
    try {
        return first(i % (all ? 9 : 3)) + second(i % (all ? 11 : 3)) + destroyed;
    } catch (u64 caught) {
        return caught + destroyed;
    }
}
