// Routines are reached as a base plus a stored offset, and one of them starts inside
// the first five bytes of the blob.
//@ build gcc: gcc
//@ build gcc-fixed-stripped: gcc -fno-pie -no-pie => strip
//@ code step: add .*call \*%r
//@ code blob: >:; mov %edi,%eax; ret; lea
//@ moved: step
#include "support/fixture.h"

EXTERN HIDDEN u64 blob(u64);
EXTERN HIDDEN const unsigned char offsets[];
ASM_FUNCTION(blob, "mov %edi, %eax; ret\n"
                   "1: lea 1(%rdi,%rdi,2), %rax; ret\n"
                   "2: mov %rdi, %rax; imul %rdi, %rax; ret\n"
                   ".pushsection .rodata; offsets: .byte 0, 2b - blob, 1b - blob; .popsection");

u64 step(u64 i, int all) {
    u64 (*routine)(u64) = (void *)((u64)blob + offsets[i % (all ? 3 : 2)]);
    return routine(i) + blob(i);
}
