// Thirty thousand blocks in one function.
//@ build gcc: gcc
//@ input: objdump --disassemble=giant $FILE | grep -c jae =~ ^15000$
//@ moved: giant
#include "support/fixture.h"

EXTERN u64 giant(u64);
ASM_FUNCTION(giant, "xor %eax, %eax; .set n, 0; .rept 15000\n"
                    "bt $(n * 7) & 15, %rdi; jnc 1f; lea n(%rax,%rax,2), %rax; 1:\n"
                    ".set n, n + 1; .endr; ret");

u64 step(u64 i, int all) { return giant(all ? i * 977 : i); }
