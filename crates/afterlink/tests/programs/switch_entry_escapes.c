// What a jump table's entry leaves behind is seen by more than the jump: by a routine called in
// between, or in the flags, which a repeated comparison of no bytes keeps.
//@ build gcc: gcc
//@ build gcc-stripped: gcc => strip
//@ code call_between: movslq .*call .*jmp \*%r
//@ code flags_of_sum: jmp \*%r.*repz cmpsb
//@ moved: call_between flags_of_sum
#include "support/fixture.h"

#define LOAD "and $1, %edi; lea 9f(%rip), %rdx; movslq (%rdx,%rdi,4), %r8\n"
#define TABLE ".pushsection .rodata; .p2align 2; 9: .long 1b - 9b, 2b - 9b; .popsection"

EXTERN u64 call_between(u64), flags_of_sum(u64, const char *);
ASM_FUNCTION(distance, "mov %r8, %rax; sub %rdx, %rax; ret");
ASM_FUNCTION(call_between, LOAD "add %rdx, %r8; call distance; jmp *%r8\n"
                                "1: add $1000, %rax; ret; 2: neg %rax; ret\n" TABLE);
ASM_FUNCTION(flags_of_sum, LOAD "mov %rsi, %rdi; mov $0, %ecx; mov $0, %eax; add %rdx, %r8; jmp *%r8\n"
                                "1: inc %ecx; 2: repz cmpsb; setc %al; ret\n" TABLE);

u64 step(u64 i, int all) { return call_between(all ? i : 0) * 3 + flags_of_sum(all ? i : 0, "text"); }
