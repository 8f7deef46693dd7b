// Each function runs only in a child that ends without finalizers. `tune` moves it only
// if its counts survive.
//@ build gcc: gcc
//@ build musl-static-stripped: musl-gcc -static => strip
//@ code before_exit: call <_exit
//@ code before_exec: call <execl
//@ code before_abort.cold: call <abort
//@ code before_kill: call <raise
//@ hot: before_exit before_exec before_abort before_kill
#include "support/fixture.h"

#include <signal.h>
#include <sys/wait.h>

#define ENDING(name, action)                  \
    FUNCTION void name(void) {                \
        for (int n = 0; n < 1000; n++) HOT(); \
        action;                               \
        _exit(99);                            \
    }
ENDING(before_exit, _exit(3))
ENDING(before_exec, execl("/bin/sh", "sh", "-c", "exit 4", NULL))
ENDING(before_abort, abort())
ENDING(before_kill, raise(SIGKILL))

u64 step(u64 i, int all) {
    void (*const endings[])(void) = {before_exit, before_exec, before_abort, before_kill};
    if (i >= 4) return all;
    int status;
    pid_t child = fork();
    if (child == 0) endings[i]();
    CHECK(waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
