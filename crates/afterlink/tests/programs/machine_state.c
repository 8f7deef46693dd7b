// An indirect call is made with the direction flag set, with values in vector and x87 registers and in `errno`, and
// on a small stack. A thread's first such call takes the runtime's longest path.
//@ build gcc: gcc -pthread
//@ build static: gcc -pthread -static
//@ hot: step
#include "support/fixture.h"

#include <errno.h>
#include <pthread.h>

// Calls `callee` on `stack`, which returns the sum of all that was left for it.
EXTERN HIDDEN u64 call_on(u64 value, char *stack, void *callee), add_up(void);
ASM_FUNCTION(call_on, "push %rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16\n"
                      "mov %rsp, %rbp; .cfi_def_cfa_register rbp; push %rdi; fildq (%rsp); mov %rsi, %rsp\n"
                      ".irp n, 0, 1, 7, 8, 15; movq %rdi, %xmm\\n; .endr\n"
                      "std; call *%rdx; cld; leave; .cfi_def_cfa rsp, 8; ret");
ASM_FUNCTION(add_up, "pushf; pop %rax; and $0x400, %eax; fistpq -8(%rsp); add -8(%rsp), %rax\n"
                     ".irp n, 0, 1, 7, 8, 15; movq %xmm\\n, %rdx; add %rdx, %rax; .endr; ret");

static void *work(void *value) {
    enum { GUARD = 4096, STACK = 2048 };
    char memory[GUARD + STACK] __attribute__((aligned(16)));
    memset(memory, 1, sizeof memory);
    errno = 77;
    u64 sum = call_on((u64)value, memory + sizeof memory, add_up);
    CHECK(errno == 77 && sum == 6 * (u64)value + 0x400 && !memchr(memory, 0, GUARD));
    return (void *)sum;
}

u64 step(u64 i, int all) {
    HOT();
    void *sum = work((void *)i);
    pthread_t thread;
    if (all) CHECK(pthread_create(&thread, NULL, work, sum) == 0 && pthread_join(thread, &sum) == 0);
    return (u64)sum;
}
