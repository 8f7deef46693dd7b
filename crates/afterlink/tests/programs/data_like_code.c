// Constants in text happen to read as loads from functions, but only if decoding starts afresh
// after an invalid byte, or at a symbol. The rewriter and the checker must agree on that.
//@ build static: gcc -static
//@ pinned: first second
//@ moved: step
#include "support/fixture.h"

#define LOAD_FROM(function) ".byte 0x8b, 0x05; .long " #function " - . - 4; .fill 16, 1, 0xc3\n"

EXTERN u64 first(u64), second(u64);
ASM_FUNCTION(first, "lea 1000(%rdi), %rax; ret");
ASM(".byte 0x62\n" LOAD_FROM(first) ".byte 0xb8; constants:\n" LOAD_FROM(second));
ASM_FUNCTION(second, "lea 2000(%rdi), %rax; ret");

u64 step(u64 i, int all) { return first(i) * second(i + all); }
