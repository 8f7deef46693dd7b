// A frameless path puts off widening a value, and then uses it as the count of `shlx`, which ignores its high bits.
//@ build pie: gcc
//@ passes: frameless
//@ moved: shifted
#include "support/fixture.h"

EXTERN u64 shifted(u64 value, u64 count);
__asm__(".intel_syntax noprefix\n"
        ".text; .globl shifted; .type shifted, @function\n"
        "shifted: .cfi_startproc\n"
        "  push rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16\n"
        "  mov ebx, esi\n"
        "  shlx rax, rdi, rbx\n"
        "  pop rbx; .cfi_def_cfa_offset 8\n"
        "  ret\n"
        ".cfi_endproc; .size shifted, . - shifted\n"
        ".att_syntax");

u64 step(u64 i, int all) {
    u64 count = i + ((u64)all << 40);
    if (__builtin_cpu_supports("bmi2")) CHECK(shifted(i, count) == i << count % 64);
    return i;
}
