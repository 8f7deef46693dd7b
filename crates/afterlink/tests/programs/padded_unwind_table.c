// Zig's linker fills the gaps in `.eh_frame` with long empty CIEs. Here one is kept by a function that uses it.
//@ build lld: clang-22 -fuse-ld=lld
//@ input: readelf --debug-dump=frames $FILE =~ 0000000000000[2-9]\w\w 00000000 CIE
//@ hot: step
//@ pinned: padded
#include "support/fixture.h"

ASM(".p2align 4\n" ENTRY(padded) "5: lea 1(%rdi), %rax; imul %rdi, %rax; ret; 6:" END(padded)
    ".section .eh_frame, \"a\", @unwind\n"
    "1: .long 2f - . - 4, 0; .byte 1; .asciz \"zR\"; .byte 1, 0x78, 16, 1, 0x1b, 12, 7, 8, 0x90, 1; .zero 602\n"
    "2: .long 20, . - 1b, 5b - ., 6b - 5b; .zero 8");
EXTERN u64 padded(u64);

u64 step(u64 i, int all) {
    HOT();
    return padded(i) + stack_depth() + all;
}
