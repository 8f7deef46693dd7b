// Calls that skip the linker's stub, under lazy and immediate binding, and a branch to a tail call.
//@ build lazy: gcc -Wl,-z,lazy
//@ build now-protected: gcc -fcf-protection=full -Wl,-z,now,-z,ibtplt
//@ build lld-fixed: clang-22 -fuse-ld=lld -fno-pie -no-pie -Wl,-z,lazy
//@ build mold-lazy: gcc -fuse-ld=mold -Wl,-z,lazy
//@ [lazy now-protected lld-fixed] passes: direct-calls thread-jumps
#include "support/fixture.h"

EXTERN u64 length_or_zero(const char *);
ASM_FUNCTION(length_or_zero, "test %rdi, %rdi; jnz 1f; xor %eax, %eax; ret; 1: jmp length");

FUNCTION HIDDEN u64 length(const char *text) { return strlen(text) + stack_depth(); }

u64 step(u64 i, int all) {
    char text[32];
    snprintf(text, sizeof text, "%lu", i * i);
    return length_or_zero(i % 4 ? text : NULL) + (all ? strtoul(text, NULL, 16) : 0);
}
