// A table of self-relative offsets lists a `nop` that the program turns into a jump while it runs.
//@ build own-section: gcc -DTABLE='"keys"' => strip
//@ build among-constants: gcc -DTABLE='".rodata"' => strip
//@ build wide-fixed: clang-22 -DTABLE='"keys"' -DWIDE -fno-pie -no-pie => strip
//@ pinned: feature
//@ hot: plain
#include <sys/mman.h>

#include "support/fixture.h"

#ifdef WIDE
#define WORD ".quad"
typedef long offset;
#else
#define WORD ".long"
typedef int offset;
#endif
extern HIDDEN const offset key[2];

FUNCTION u64 feature(u64 x) {
    x = x * 7 + 3;
    __asm__ goto("1: .byte 0x0f, 0x1f, 0x44, 0, 0\n.pushsection " TABLE ", \"a\"\n"
                 ".balign 8; key: " WORD " 1b - ., %l[on] - .\n.popsection" ::"r"(x)::on);
    return x & 1;
on:
    return 100;
}

FUNCTION u64 plain(u64 x) {
    HOT();
    return x + 1;
}

u64 step(u64 i, int all) {
    if (all && i == 50) {
        char *site = (char *)&key[0] + key[0];
        int distance = (char *)&key[1] + key[1] - (site + 5);
        CHECK(!mprotect((void *)((u64)site & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC));
        *site = 0xe9;
        memcpy(site + 1, &distance, 4);
    }
    return feature(i) + plain(i);
}
