// A tracer plants a breakpoint where a note says, so each body needs a note.
//@ build gcc: gcc
//@ build clang-fixed-stripped: clang-22 -fno-pie -no-pie -fuse-ld=lld => strip
//@ needs: gdb /usr/include/x86_64-linux-gnu/sys/sdt.h
//@ input: readelf -n $FILE | grep -c 'Name: visit' =~ ^1$
//@ output: readelf -n $FILE | grep -c 'Name: visit' =~ ^2$
//@ output: gdb -nx -batch -ex 'break -probe-stap visit' -ex 'run train' -ex continue -ex 'print $_probe_arg0' $FILE =~ \$1 = 1$
//@ hot: probed
#include "support/fixture.h"

#include <sys/sdt.h>

FUNCTION u64 probed(u64 x) {
    HOT();
    STAP_PROBE1(fixture, visit, x);
    return x * 3;
}

u64 step(u64 i, int all) { return probed(i + all) + 1; }
