// Callers keep values in registers that the ABI says a call destroys.
//@ build ipa-ra: gcc -fipa-ra
//@ build preserve-most: clang-22 -DCONVENTION=preserve_most
//@ build preserve-none-stripped: clang-22 -DCONVENTION=preserve_none => strip
//@ [ipa-ra] code caller: call <callee>.*%r11
//@ [preserve-most] code caller: call <callee>.*%r(8|9|10)
//@ [preserve-none-stripped] code callee: %r12
//@ moved: caller callee
#include "support/fixture.h"

#ifdef CONVENTION
FUNCTION __attribute__((CONVENTION))
#else
static __attribute__((noinline, noclone))
#endif
u64 callee(u64 x) {
    if (x % 2) {
        OPAQUE(x);
        return x + 7;
    }
    return x / 2;
}

FUNCTION u64 caller(const volatile u64 *in) {
    u64 a = in[0], b = in[1], c = in[2], d = in[3], e = in[4], f = in[5], g = in[6], h = in[7];
    double scale = (long)in[1];
    u64 x = callee(a);
    x = callee(x * b + c) ^ d;
    return (((((((x + a) * b + c) * d + e) * f + g) * h) ^ x) >> 1) + (long)(scale * 1.5);
}

u64 step(u64 i, int all) {
    u64 in[] = {all ? i : 4 * i, 2 * i, 4, 5, i + 6, 7, i + 8, 9};
    return caller(in);
}
