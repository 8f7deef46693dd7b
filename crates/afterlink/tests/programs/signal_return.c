// A backtrace from a handler passes through the C library's signal return stub.
//@ build static: gcc -static
//@ build static-pie-stripped: gcc -static-pie => strip
//@ code __restore_rt: mov \$0xf,%rax; syscall
//@ input: readelf --debug-dump=frames $FILE | grep Augmentation: | sort -u =~ "zRS"
//@ pinned: __restore_rt
//@ hot: handler
#include "support/fixture.h"

#include <signal.h>

static volatile u64 depth;

FUNCTION void handler(int signal) {
    HOT();
    depth = stack_depth() * signal;
}

u64 step(u64 i, int all) {
    int number = all && i % 2 ? SIGUSR2 : SIGUSR1;
    signal(number, handler);
    raise(number);
    CHECK(depth >= 5ul * number);
    return depth;
}
