// A function's name leads to one address, which each call passes once, however it is made.
//@ build gcc: gcc
//@ build exported-fixed: gcc -rdynamic -fno-pie -no-pie
//@ build library: gcc -fPIC -shared -Wl,-Bsymbolic
//@ needs: gdb
//@ options: --disable inline
//@ input: sh support/count_hits.sh $FILE plain alias twin looping unpatchable =~ ^(30; ){4}30\W*$
//@ output: sh support/count_hits.sh $FILE plain alias twin looping unpatchable =~ ^(30; ){4}30\W*$
//@ moved: plain twin looping
#define OWN_MAIN
#include "support/fixture.h"

u64 anchor;

FUNCTION u64 plain(u64 x) { return anchor += x; }
FUNCTION u64 twin(u64 x) { return anchor += x; }
EXTERN u64 alias(u64) __attribute__((alias("plain")));

// Only padding comes before the head of the loop.
EXTERN HIDDEN u64 looping(u64);
ASM_FUNCTION(looping, "endbr64; .p2align 4; 1: shr %rdi; jnz 1b; mov %rdi, %rax; ret");

// The head of the loop leaves no room for a jump to the copy.
EXTERN HIDDEN u64 unpatchable(u64);
ASM_FUNCTION(unpatchable, "xor %eax, %eax; 1: inc %eax; shr %rdi; jnz 1b; ret");

u64 (*volatile pointers[])(u64) = {plain, twin, looping, unpatchable};

int main(void) {
    u64 sum = getpgrp() < 0;
    for (u64 i = 100; i < 115; i++) {
        sum += plain(i) + twin(i) + looping(i) + unpatchable(i);
        for (int n = 0; n < 4; n++) sum += pointers[n](i);
    }
    printf("%lu\n", sum);
    return 0;
}
