// The bytes of a routine are copied elsewhere and run, so they must not hold an entry patch.
//@ build gcc: gcc
//@ build clang-stripped: clang-22 -fuse-ld=lld => strip
//@ build gcc-fixed-stripped: gcc -fno-pie -no-pie => strip
//@ code instantiate: memcpy
//@ pinned: template
//@ moved: step
#include "support/fixture.h"

#include <sys/mman.h>

EXTERN HIDDEN u64 template(u64);
EXTERN HIDDEN const char template_end[];
ASM_FUNCTION(template, "lea 1(%rdi,%rdi,2), %rax; test $1, %al; jz 1f; imul %rdi, %rax; 1: ret\n"
                       "template_end:");

FUNCTION void *instantiate(void) {
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, template, template_end - (const char *)template);
    CHECK(mprotect(page, 4096, PROT_READ | PROT_EXEC) == 0);
    return page;
}

u64 step(u64 i, int all) {
    static u64 (*instance)(u64);
    if (!instance) instance = instantiate();
    return template(i) + instance(i + all);
}
