// Control comes back to a call site, or to a label, along edges that the code does not show.
//@ build gcc: gcc
//@ build clang-static-stripped: clang-22 -static => strip
//@ code with_setjmp: call <_setjmp
//@ code with_vfork: call <_*(libc_)?vfork
//@ code with_context: call <_*swapcontext
//@ code with_builtin: lea [^;]*<with_builtin\+0x
//@ hot: with_setjmp with_vfork with_context
#include "support/fixture.h"

#include <setjmp.h>
#include <sys/wait.h>
#include <ucontext.h>

static jmp_buf buffer;
static void *builtin_buffer[5];
static ucontext_t caller, coroutine;
static u64 yielded;

FUNCTION void leave(int value) { longjmp(buffer, value); }
FUNCTION void leave_builtin(void) { __builtin_longjmp(builtin_buffer, 1); }

FUNCTION u64 with_setjmp(int value) {
    HOT();
    switch (setjmp(buffer)) {
        case 0: leave(value); return 0;
        case 1: return 10;
        default: return 20;
    }
}

FUNCTION u64 with_builtin(volatile u64 x) {
    if (__builtin_setjmp(builtin_buffer)) return x * 3;
    if (x % 2) leave_builtin();
    return x;
}

FUNCTION u64 with_vfork(int code) {
    int status;
    pid_t child = vfork();
    if (child == 0) _exit(code);
    HOT();
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

static void generate(void) {
    for (;; swapcontext(&coroutine, &caller)) yielded = yielded * 3 + 1;
}

FUNCTION u64 with_context(int first) {
    static char stack[1 << 16];
    if (first) {
        getcontext(&coroutine);
        coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
        makecontext(&coroutine, generate, 0);
    }
    swapcontext(&caller, &coroutine);
    HOT();
    return yielded;
}

u64 step(u64 i, int all) {
    u64 x = with_setjmp(all ? 1 + i % 2 : 1) + with_builtin(all ? i : 2 * i) + with_context(i == 0);
    return i < 3 ? x + with_vfork(i) : x;
}
