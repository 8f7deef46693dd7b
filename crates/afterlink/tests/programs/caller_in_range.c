// A function asks whether its caller lies between two functions. The bounds are compared with the return address,
// subtracted from it, or come from two functions that return their own addresses, as in Ada's runtime.
//@ build compared: gcc -fno-toplevel-reorder -fno-reorder-functions => strip
//@ build compared-fixed: gcc -fno-toplevel-reorder -fno-reorder-functions -fno-pie -no-pie => strip
//@ build subtracted: gcc -DSUBTRACTED -fno-toplevel-reorder -fno-reorder-functions => strip
//@ build markers: gcc -DMARKERS -fno-toplevel-reorder -fno-reorder-functions => strip
//@ pinned: inner
//@ hot: caller_is_inner
#include "support/fixture.h"

FUNCTION HIDDEN u64 caller_is_inner(void);
FUNCTION HIDDEN u64 lower(void) {
#ifdef MARKERS
    return (u64)lower;
#else
    return 1;
#endif
}
FUNCTION u64 inner(u64 x) { return x + 2 * caller_is_inner(); }
FUNCTION HIDDEN u64 upper(void) {
#ifdef MARKERS
    return (u64)upper;
#else
    return 2;
#endif
}

FUNCTION u64 is_inner(u64 pc) {
#if defined(MARKERS)
    return lower() <= pc && pc < upper();
#elif defined(SUBTRACTED)
    return pc - (u64)lower < 0x40;
#else
    return (u64)lower <= pc && pc < (u64)upper;
#endif
}

u64 caller_is_inner(void) {
    HOT();
    return is_inner((u64)__builtin_return_address(0));
}

u64 step(u64 i, int all) { return inner(i + all) + caller_is_inner(); }
