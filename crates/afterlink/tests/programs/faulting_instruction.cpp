// A signal handler throws, so a load and a division need their handlers as calls do.
//@ build gcc: g++ -fnon-call-exceptions
//@ build gcc-fixed-stripped: g++ -fnon-call-exceptions -fno-pie -no-pie => strip
//@ code divide: mov \w*\(%r\w+\),%rax;[^<]*div
//@ hot: divide
//@ seeds: 3
#include "support/fixture.h"

#include <signal.h>

static void throw_signal(int signal) { throw signal; }

FUNCTION u64 divide(volatile u64 *dividend, u64 divisor) {
    HOT();
    try {
        return *dividend / divisor;
    } catch (int signal) {
        return signal;
    }
}

u64 step(u64 i, int all) {
    struct sigaction action = {};
    action.sa_handler = throw_signal;
    action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    sigaction(SIGFPE, &action, nullptr);
    return divide(all && i % 7 == 0 ? nullptr : &i, all ? i % 5 : 3);
}
