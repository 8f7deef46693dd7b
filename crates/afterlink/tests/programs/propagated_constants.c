// Shared tails that test a constant or pass it on. The processor is the oracle: the input evaluates each
// condition, for operands at the edges of each width, and a duplicate decides it ahead of time.
//@ build gcc: gcc
//@ passes: duplicate-tails propagate
//@ moved: conditions returns_zero returns_copy
//@ seeds: 3
#include "support/fixture.h"

EXTERN u64 conditions(u64 other_path), returns_zero(u64), returns_copy(u64);

ASM(".macro decide set, test\n"
    ".irp cc, o, no, b, ae, e, ne, be, a, s, ns, p, np, l, ge, le, g\n"
    "lea (%rax,%rax,2), %rax; test %rdi, %rdi; jz 1f; mov %rdi, %rcx; jmp 2f\n"
    "1: \\set\n"
    "2: \\test; j\\cc 3f; inc %rax\n"
    "3:\n"
    ".endr\n"
    ".endm");

ASM_FUNCTION(conditions,
             "xor %eax, %eax\n"
             ".irp a, 0, 1, 127, -128, -1\n"
             "decide \"mov $\\a, %cl\", \"test %cl, %cl\"\n"
             "decide \"mov $\\a, %cl\", \"cmp $1, %cl\"\n"
             "decide \"mov $\\a, %ecx\", \"cmp $-128, %cl\"\n"
             "decide \"mov $\\a, %ecx\", \"cmp $-1, %rcx\"\n"
             "decide \"mov $\\a, %rcx\", \"test $0x81, %ecx\"\n"
             ".endr\n"
             "decide \"mov $0x80000000, %ecx\", \"cmp $1, %ecx\"\n"
             "decide \"xor %ecx, %ecx\", \"test %rcx, %rcx\"\n"
             "ret");

#define THROUGH_RBX(name, set)                                                                    \
    ASM_FUNCTION(name, "push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset rbx, -16;"               \
                       "test $1, %dil; jz 1f; mov %rdi, %rbx; .rept 20; rol $3, %rbx; .endr; jmp 2f;" \
                       "1: mov %rdi, %rsi; .rept 20; rol $1, %rsi; .endr;" set ";"                \
                       "2: mov %rbx, %rax; add $1, %rax; pop %rbx; .cfi_adjust_cfa_offset -8; ret")
THROUGH_RBX(returns_zero, "xor %ebx, %ebx");
THROUGH_RBX(returns_copy, "mov %rsi, %rbx");

u64 step(u64 i, int all) {
    u64 x = i % 3 ? 2 * i + 1 : 2 * i;
    return mix(mix(conditions(all && i % 2 ? i : 0), returns_zero(x)), returns_copy(x));
}
