// A branch and a table entry lead into a part that gcc placed elsewhere, and it jumps back.
//@ build gcc: gcc
//@ build gcc-gold-stripped: gcc -fuse-ld=gold => strip
//@ build gcc-fixed-mold: gcc -fno-pie -no-pie -fuse-ld=mold -Wl,-q
//@ code work: jmp \*
//@ code work: <work\.cold
//@ code work.cold: call <complain>.*jmp <work\+0x
//@ hot: work
#include "support/fixture.h"

FUNCTION __attribute__((cold)) u64 complain(u64 x) { return x * 13 + stack_depth(); }

FUNCTION u64 work(const unsigned char *code, u64 length, u64 x) {
    for (u64 n = 0; n < length; n++) {
        HOT();
        if (x == 77) x += complain(n);
        switch (code[n]) {
            EIGHT_CASES(x)
            case 8: x ^= complain(x); break;
        }
    }
    return x;
}

u64 step(u64 i, int all) {
    unsigned char code[] = {REPEATED(i % 3, all ? i % 9 : 1, i % 50 ? 2 : 8, 0)};
    return work(code, sizeof code, all ? i : 1000 + i);
}
