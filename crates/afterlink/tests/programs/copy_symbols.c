// Debuggers and profilers name a copy, and its cold part, by sized local symbols.
//@ build gcc: gcc
//@ build clang-fixed: clang-22 -fno-pie -no-pie -fuse-ld=lld
//@ needs: gdb
//@ input: nm $FILE !~ outer\.cold
//@ output: gdb -nx -batch -ex 'set breakpoint pending on' -ex 'break getppid' -ex 'run train' -ex backtrace $FILE =~ #1 \S+ in inner\S* \(\); #2 \S+ in outer\S* \(\); #3 \S+ in step\S* \(\); #4 \S+ in main
//@ output: gdb -nx -batch -ex 'set breakpoint pending on' -ex 'break getpgrp' -ex 'run all' -ex backtrace $FILE =~ #1 \S+ in outer\S* \(\); #2 \S+ in step
//@ output: objdump -t tuned =~ l F \.afterlink\.text 0*[1-9a-f]\w* outer\.cold
//@ hot: inner outer
#include "support/fixture.h"

FUNCTION u64 inner(u64 x) {
    HOT();
    return x + (getppid() < 0);
}

FUNCTION u64 outer(u64 x, u64 rounds, u64 rare) {
    for (u64 n = 0; n < rounds; n++) {
        x = inner(x) * 3;
        if (n == rare) x += getpgrp() < 0;
        HOT();
    }
    return x;
}

u64 step(u64 i, int all) { return outer(i, 64, all ? 3 : 99) + 1; }
