// A runtime knows a frame by its return address, which a word of data holds. The function also ends in an
// indirect jump, so that the address could pass for a label.
//@ build pie-stripped: gcc => strip
//@ build fixed-stripped: gcc -fno-pie -no-pie => strip
//@ code run_handler: call \*%rax; pop %rbx; jmp \*%rax
//@ pinned: run_handler
//@ hot: handler
#include "support/fixture.h"

ASM_FUNCTION(run_handler, "push %rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16\n"
                          "mov %rdi, %rax; mov %rsi, %rdi; call *%rax\n"
                          ".Lresumed: pop %rbx; .cfi_def_cfa_offset 8; jmp *%rax");
__asm__(".pushsection .data.rel.ro, \"aw\"; .p2align 3; resumed: .quad .Lresumed; .popsection");
extern HIDDEN void *const resumed;
u64 run_handler(void *handler(int), int all);

static u64 known(void) { return 1; }
static u64 unknown(void) { return 2; }

FUNCTION void *handler(int all) {
    HOT();
    return all && __builtin_return_address(0) != resumed ? unknown : known;
}

u64 step(u64 i, int all) { return i + run_handler(handler, all); }
