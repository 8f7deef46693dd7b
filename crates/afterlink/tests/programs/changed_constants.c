// The program lifts the protection of a constant table of functions, and replaces one, as a mock or a hook does.
//@ build pie: gcc
//@ build fixed: gcc -fno-pie -no-pie
//@ code step: call \*.*operations
//@ hot: step
#include "support/fixture.h"

#include <sys/mman.h>

FUNCTION HIDDEN u64 real(u64 x) { return x * 3; }
FUNCTION HIDDEN u64 mock(u64 x) { return x + 1000; }

// Defined where the compiler cannot see it, as if in another source file.
__asm__(".pushsection .data.rel.ro, \"aw\"; .p2align 3; operations: .quad real; .popsection");
EXTERN HIDDEN u64 (*operations[])(u64);

FUNCTION HIDDEN void replace(void *slot, void *function) {
    void *page = (void *)((u64)slot & -4096);
    CHECK(mprotect(page, 4096, PROT_READ | PROT_WRITE) == 0);
    *(void **)slot = function;
    CHECK(mprotect(page, 4096, PROT_READ) == 0);
}

u64 step(u64 i, int all) {
    HOT();
    if (all && i == 100) replace(operations, mock);
    return operations[0](i) + 1;
}
