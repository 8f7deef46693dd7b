// A collector finds each frame's layout in a table, by return address. No symbol or string tells of the runtime.
//@ build relative: gcc -DRELATIVE => strip
//@ build absolute: gcc => strip
//@ build absolute-fixed: gcc -fno-pie -no-pie => strip
//@ pinned: mutator
//@ hot: collect
#include "support/fixture.h"

#ifdef RELATIVE
#define RECORD ".long 1b - ., 0, 7, 0"
#define ADDRESS(record) ((u64)(record) + *(const int *)(record))
#else
#define RECORD ".quad 1b, 7"
#define ADDRESS(record) (*(const u64 *)(record))
#endif
#define SAFE_POINT(padding) padding "; call collect; 1: add %rax, %rbx; .pushsection .data; " RECORD "; .popsection\n"

__asm__(".pushsection .data; .p2align 4; frames: .quad 8, 0; .popsection");
ASM_FUNCTION(mutator, "push %rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16; mov %rdi, %rbx\n"
                      ".rept 4\n" SAFE_POINT("inc %rbx") SAFE_POINT("shl $3, %rbx") ".endr\n"
                      "mov %rbx, %rax; pop %rbx; .cfi_def_cfa_offset 8; ret");
extern HIDDEN const u64 frames[][2];
u64 mutator(u64);

FUNCTION HIDDEN u64 collect(void) {
    HOT();
    for (u64 n = 1; n <= frames[0][0]; n++)
        if (ADDRESS(frames[n]) == (u64)__builtin_return_address(0)) return n;
    return 1000;
}

u64 step(u64 i, int all) { return mutator(i + all); }
