// In a stripped file with no unwind entries lies a runtime's own code, like V8's built-ins: entered by offset, with
// its state in `r13`, and known to the runtime by return address. An exported name of V8's proves nothing.
//@ build reserved-register: gcc -DSTATE='"8(%r13)"' -fno-asynchronous-unwind-tables -rdynamic => strip
//@ build reserved-register-fixed: gcc -DSTATE='"8(%r13)"' -fno-asynchronous-unwind-tables -fno-pie -no-pie => strip
//@ build plain-registers: clang-22 -DSTATE='"8(%rdi)"' -fno-asynchronous-unwind-tables => strip
//@ pinned: builtin_0 builtin_19
//@ hot: is_builtin
#include "support/fixture.h"

// The entry calls each built-in, and each of those calls the function that the state names.
ASM(".p2align 6; blob: ret; .p2align 5, 0xcc\n"
    "push %r13; mov %rdi, %r13\n"
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19; mov %r13, %rdi; call builtin_\\n; .endr\n"
    "pop %r13; ret\n"
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19\n"
    ".p2align 5, 0xcc; .type builtin_\\n, @function; builtin_\\n: push %rdi; call *" STATE "; pop %rdi; ret\n"
    ".size builtin_\\n, . - builtin_\\n; .endr");
extern HIDDEN char blob[];
static char *volatile blob_start;

struct state {
    u64 frames_known;
    void (*walk_stack)(struct state *);
};

FUNCTION void is_builtin(struct state *state) {
    HOT();
    state->frames_known += (u64)((char *)__builtin_return_address(0) - blob_start) < 1024;
}

void shim(void) __asm__("_ZN2v88internal4shimEv");
void shim(void) {}

u64 step(u64 i, int all) {
    blob_start = blob;
    struct state state = {i + all, is_builtin};
    ((void (*)(struct state *))(blob_start + 32))(&state);
    CHECK(state.frames_known == i + all + 20);
    return state.frames_known;
}
