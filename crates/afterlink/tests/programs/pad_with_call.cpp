// A landing pad opens with a call that is inlined, as in Crystal. A jump leads there if it lies before its call site.
//@ build gcc: g++
//@ moved: guarded000 guarded333
//@ seeds: 8
#include "support/fixture.h"

EXTERN FUNCTION HIDDEN u64 may_throw(u64 x) {
    if (x % 3 == 0) throw x;
    return x;
}

ASM_FUNCTION(class_of, "mov (%rdi), %rax; ret");

// The table covers the pad too, with no handler. The pad returns the exception's class, and never frees it.
#define GUARDED(name) \
    EXTERN u64 name(u64); \
    ASM_FUNCTION(name, ".cfi_personality 0x9b, DW.ref.__gxx_personality_v0; .cfi_lsda 0x1b, 9f\n" \
                       "0: sub $8, %rsp; .cfi_adjust_cfa_offset 8\n" \
                       "1: call may_throw; 2: .cfi_remember_state; add $8, %rsp; .cfi_adjust_cfa_offset -8; ret\n" \
                       "3: .cfi_restore_state; mov %rax, %rdi; call class_of; mov %rax, (%rsp); xor %edi, %edi; jmp 2b; 4:\n" \
                       ".pushsection .gcc_except_table, \"a\"; .p2align 2; 9: .byte 0xff, 0x9b; .uleb128 8f - 7f\n" \
                       "7: .byte 1; .uleb128 6f - 5f\n" \
                       "5: .uleb128 1b - 0b, 2b - 1b, 3b - 0b, 1, 2b - 0b, 4b - 2b, 0, 0\n" \
                       "6: .byte 1, 0; .p2align 2; .long 0; 8: .popsection");

// Few layouts put the pad before its call, so there are many functions.
#define FOUR(each, name) each(name##0) each(name##1) each(name##2) each(name##3)
#define SIXTEEN(each, name) FOUR(each, name##0) FOUR(each, name##1) FOUR(each, name##2) FOUR(each, name##3)
#define ALL(each) SIXTEEN(each, guarded0) SIXTEEN(each, guarded1) SIXTEEN(each, guarded2) SIXTEEN(each, guarded3)
#define LISTED(name) name,

ALL(GUARDED)
static u64 (*const functions[64])(u64) = {ALL(LISTED)};

u64 step(u64 i, int all) {
    try {
        return functions[i % 64](i + all);
    } catch (u64) {
        fail("the exception passed its handler");
    }
}
