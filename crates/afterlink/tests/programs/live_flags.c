// Flags cross block boundaries: one comparison feeds three branches, a carry goes round
// a loop, and flags survive a table jump, a shift by zero and a return.
//@ build gcc: gcc
//@ code classify: cmp \S+; jo \S+; jl \S+; jg
//@ code add_words: adc .*dec %rcx; jne
//@ moved: classify add_words across_table across_shift
//@ seeds: 3
#include "support/fixture.h"

EXTERN u64 classify(long, long), add_words(u64 *, const u64 *), across_table(u64, u64),
    across_shift(u64, u64), reads_carry(u64);

ASM_FUNCTION(classify, "cmp %rsi, %rdi; jo 3f; jl 1f; jg 2f; mov $5, %eax; ret\n"
                       "1: mov $6, %eax; adc $0, %eax; ret\n"
                       "2: setp %al; movzbl %al, %eax; ret\n"
                       "3: mov $9, %eax; ret");
ASM_FUNCTION(add_words, "mov $4, %ecx; xor %edx, %edx\n"
                        "1: mov (%rsi,%rdx,8), %rax; adc %rax, (%rdi,%rdx,8)\n"
                        "inc %rdx; dec %rcx; jnz 1b; setc %al; movzbl %al, %eax; ret");
ASM_FUNCTION(across_table,
    "and $1, %edi; lea .Ltable(%rip), %rdx; movslq (%rdx,%rdi,4), %rcx; add %rdx, %rcx\n"
    "mov $10, %eax; cmp $100, %rsi; jmp *%rcx\n"
    ".Lplus: adc $0, %eax; ret\n"
    ".Lminus: sbb $0, %eax; ret\n"
    ".pushsection .rodata; .p2align 2\n"
    ".Ltable: .long .Lplus - .Ltable, .Lminus - .Ltable; .popsection");
ASM_FUNCTION(across_shift, "mov %esi, %ecx; xor %eax, %eax; cmp $100, %rdi; je 1f\n"
                           "shl %cl, %rdi; setc %al; ret\n"
                           "1: mov $2, %eax; ret");
ASM_FUNCTION(sets_carry, "cmp $100, %rdi; je 1f; ret; 1: stc; ret");
ASM_FUNCTION(reads_carry, "call sets_carry; sbb %rax, %rax; ret");

u64 step(u64 i, int all) {
    u64 sum[] = {~0ul, ~0ul - i % 2, ~0ul, ~0ul - i % 3}, addend[] = {i, 0, 0, 0};
    u64 hash = add_words(sum, addend);
    hash = mix(hash, sum[1] ^ sum[2] ^ sum[3]);
    hash = mix(hash, classify(all ? i << 57 : i, 100));
    hash = mix(hash, across_table(all ? i : 0, i));
    hash = mix(hash, across_shift(i, all ? i % 2 : 0));
    return mix(hash, reads_carry(i));
}
