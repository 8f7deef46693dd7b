// A function with another convention keeps registers for its callers, though it calls code that cannot be seen. It saves
// them by moves, as GCC does for `ms_abi` under some tunings.
//@ build gcc: gcc
//@ moved: keeper caller
//@ seeds: 4
#include "support/fixture.h"

__attribute__((ms_abi)) static u64 rarely(u64 x) { return x + 5; }
HIDDEN __attribute__((ms_abi, used)) u64 (*slow)(u64) = rarely;

ASM_FUNCTION(keeper,
             "sub $56, %rsp; .cfi_def_cfa_offset 64;"
             "mov %rbx, 32(%rsp); .cfi_offset %rbx, -32; mov %rsi, 40(%rsp); .cfi_offset %rsi, -24;"
             "lea 1(%rcx), %rbx; lea 2(%rcx), %rsi; lea 3(%rcx), %rdx; lea 4(%rcx), %r8; lea 5(%rcx), %r9;"
             "lea 6(%rcx), %r10; lea 7(%rcx), %r11; mov %rcx, %rax;"
             "test $63, %cl; jz 2f;"
             "imul %rbx, %rax; add %rsi, %rax; imul %rdx, %rax; add %r8, %rax; imul %r9, %rax; add %r10, %rax;"
             "add %r11, %rax;"
             "1: mov 32(%rsp), %rbx; mov 40(%rsp), %rsi; .cfi_remember_state; add $56, %rsp; .cfi_def_cfa_offset 8; ret;"
             "2: .cfi_restore_state; call *slow(%rip); jmp 1b");

EXTERN HIDDEN u64 caller(u64 x);
ASM_FUNCTION(caller,
             "sub $40, %rsp; .cfi_def_cfa_offset 48; mov %rdi, %rcx; lea 9(%rdi), %rsi; call *keeper_pointer(%rip);"
             "add %rdi, %rax; imul %rsi, %rax; add $40, %rsp; .cfi_def_cfa_offset 8; ret");
EXTERN HIDDEN char keeper[];
HIDDEN __attribute__((used)) void *keeper_pointer = keeper;

u64 step(u64 i, int all) { return caller(i); }
