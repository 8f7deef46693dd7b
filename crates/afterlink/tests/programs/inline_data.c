// A callee reads what follows the call, through its return address: arguments that it steps over, or a tag in a `nop`.
//@ build pie: gcc
//@ build fixed-stripped: gcc -fno-pie -no-pie => strip
//@ build unoptimized: gcc -O0
//@ pinned: with_argument with_exchange with_tag
//@ hot: step
#include "support/fixture.h"

ASM_FUNCTION(next_word, "mov (%rsp), %rdx; mov (%rdx), %eax; addq $4, (%rsp); ret");
ASM_FUNCTION(next_byte, "xchg %rsi, (%rsp); xor %eax, %eax; lodsb; xchg %rsi, (%rsp); ret");
FUNCTION HIDDEN u64 tag(void) { return ((const unsigned char *)__builtin_return_address(0))[3]; }

#define CALLER(name, call) \
    EXTERN HIDDEN u64 name(u64); \
    ASM_FUNCTION(name, "push %rdi; .cfi_def_cfa_offset 16;" call "; pop %rdi; .cfi_def_cfa_offset 8; add %rdi, %rax; ret")
CALLER(with_argument, "call next_word; .long 0x90900274");
CALLER(with_exchange, "call next_byte; .byte 0x90");
CALLER(with_tag, "call tag; nopl 42(%rax)");

u64 step(u64 i, int all) {
    HOT();
    return mix(mix(with_argument(i), with_exchange(i)), with_tag(i + all));
}
