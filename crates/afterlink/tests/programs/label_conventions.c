// A label that was loaded for a jump lives on in a register that the ABI calls dead: across a callee that saves it,
// into a helper, or back to the caller.
//@ build fixed: gcc -fno-pie -no-pie
//@ build movable: gcc
//@ moved: saved_by_callee kept_by_unknown read_by_helper returned sum_to_helper offset_after_jump
//@ seeds: 2
#include "support/fixture.h"

// Jumps through `reg` to one of two labels that both do `rest`. `%rsi` holds the first label.
#define DISPATCH(reg, rest)                                                                        \
    "and $1, %edi; lea 9f(%rip), %rdx; mov (%rdx), %rsi; mov (%rdx,%rdi,8), " reg "; jmp *" reg "\n" \
    "1: " rest "\n2: " rest "\n.pushsection .data.rel.ro, \"aw\"; .p2align 3; 9: .quad 1b, 2b; .popsection"
#define DISTANCE(reg) "sub %rsi, " reg "; mov " reg ", %rax; ret"
#define OFFSETS(sum, rest)                                                                 \
    "and $1, %edi; lea 9f(%rip), %rsi; movslq (%rsi,%rdi,4), %r10; " sum "\n1: " rest "\n2: " rest \
    "\n.pushsection .rodata; .p2align 2; 9: .long 1b - 9b, 2b - 9b; .popsection"

EXTERN u64 saved_by_callee(u64), kept_by_unknown(u64), read_by_helper(u64), take_result(u64), sum_to_helper(u64),
    offset_after_jump(u64);
EXTERN HIDDEN void preserve(void);
HIDDEN void (*hook)(void) = preserve;

// What `preserve_most` and `no_caller_saved_registers` make of a function.
ASM_FUNCTION(preserve, "push %rax; .cfi_adjust_cfa_offset 8; mov $1, %eax; pop %rax; .cfi_adjust_cfa_offset -8; ret");
ASM_FUNCTION(saved_by_callee, DISPATCH("%rax", "call preserve; " DISTANCE("%rax")));
ASM_FUNCTION(kept_by_unknown, DISPATCH("%r11", "call *hook(%rip); " DISTANCE("%r11")));

ASM_FUNCTION(distance, DISTANCE("%r10"));
ASM_FUNCTION(read_by_helper, DISPATCH("%r10", "call distance; inc %rax; ret"));

ASM_FUNCTION(returned, DISPATCH("%rcx", "mov $0, %eax; ret"));
ASM_FUNCTION(take_result, "call returned; " DISTANCE("%rcx"));

ASM_FUNCTION(sum_to_helper, OFFSETS("add %rsi, %r10; jmp *%r10", "call distance; inc %rax; ret"));
ASM_FUNCTION(offset_after_jump, OFFSETS("lea (%rsi,%r10), %rcx; jmp *%rcx", "lea 1(%r10), %rax; ret"));

u64 step(u64 i, int all) {
    u64 hash = mix(mix(saved_by_callee(i), kept_by_unknown(i)), read_by_helper(i));
    return mix(mix(mix(hash, take_result(i)), sum_to_helper(i)), offset_after_jump(i));
}
