// An interpreter whose handlers share one dispatch, in each mode of tail duplication.
//@ build moderate: gcc
//@ build aggressive: gcc
//@ build cache: gcc => strip
//@ [moderate] options: --tail-duplication moderate
//@ [aggressive] options: --tail-duplication aggressive
//@ [cache] options: --tail-duplication cache
//@ passes: duplicate-tails
//@ moved: interpret
//@ seeds: 3
#include "support/fixture.h"

EXTERN u64 interpret(const unsigned char *code, u64 x);

// Each handler is long enough that most lie far from the dispatch.
ASM_FUNCTION(interpret,
             "mov %rsi, %rax; lea 9f(%rip), %rdx;"
             "0: movzbl (%rdi), %ecx; inc %rdi; movslq (%rdx,%rcx,4), %rcx; add %rdx, %rcx; jmp *%rcx;"
             "1: .rept 12; lea 1(%rax,%rax,2), %rax; .endr; jmp 0b;"
             "2: .rept 12; rol $5, %rax; .endr; jmp 0b;"
             "3: .rept 12; lea 3(%rax,%rax,4), %rax; .endr; jmp 0b;"
             "4: .rept 12; ror $3, %rax; .endr; jmp 0b;"
             "5: not %rax; jmp 0b;"
             "6: ret;"
             ".pushsection .rodata; .p2align 2;"
             "9: .long 6b - 9b, 1b - 9b, 2b - 9b, 3b - 9b, 4b - 9b, 5b - 9b; .popsection");

u64 step(u64 i, int all) {
    static const unsigned char trained[] = {REPEATED(1, 2, 3, 4), 0}, other[] = {REPEATED(5, 4, 1, 5, 2), 0};
    return interpret(all ? other : trained, i) + 1;
}
