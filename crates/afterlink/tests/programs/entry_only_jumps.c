// A function that is reached only through a pointer does nothing but jump to one that nothing else calls.
//@ build gcc: gcc
//@ build gcc-stripped: gcc => strip
//@ code forward: >:; jmp <work>
//@ moved: step
//@ seeds: 4
#include "support/fixture.h"

#define LOCAL_FUNCTION(name, body) \
    ".p2align 4; " #name ": .cfi_startproc\n" body "\n.cfi_endproc" END(name)

ASM(LOCAL_FUNCTION(work, "lea 1000(%rdi), %rax; ret") LOCAL_FUNCTION(forward, "jmp work; .nops 11")
    ".pushsection .data; .p2align 3; pointer: .quad forward; .popsection");
EXTERN HIDDEN u64 (*volatile pointer)(u64);

u64 step(u64 i, int all) { return pointer(i + all); }
