// Assembly passes flags into calls, through them, and back over several returns and jumps. Every block on the way
// is a place for a counter, and every switch for a guard.
//@ build gcc: gcc
//@ build gcc-fixed-stripped: gcc -fno-pie -no-pie => strip
//@ build library: gcc -shared -fPIC
//@ [gcc library] moved: into_call into_nested_call through_call compare onward relay over_jump call_to_call by_name switched
//@ seeds: 2
#include "support/fixture.h"

// Compares the arguments, and then does `rest` in either of two blocks.
#define FORK(rest) "cmp %rsi, %rdi; jb 8f; mov $1, %ecx; " rest "\n8: mov $2, %ecx; " rest
#define READ "mov $0, %eax; sets %al; setz %ah; ret"

EXTERN u64 into_call(u64, u64), into_nested_call(u64, u64), through_call(u64, u64), over_returns(u64, u64),
    over_jump(u64, u64), call_to_call(u64, u64), by_name(u64, u64), over_switch(u64, u64), into_stride(u64, u64);

ASM_FUNCTION(read_flags, READ);
ASM_FUNCTION(into_call, FORK("call read_flags; add %rcx, %rax; ret"));
ASM_FUNCTION(pass_on, "mov $3, %edx; call read_flags; add %rdx, %rax; ret");
ASM_FUNCTION(into_nested_call, FORK("call pass_on; add %rcx, %rax; ret"));
ASM_FUNCTION(keep_flags, "lea 1(%rcx), %rdx; ret");
ASM_FUNCTION(through_call, FORK("call keep_flags; " READ));

ASM_FUNCTION(compare, FORK("ret"));
ASM_FUNCTION(onward, "mov $4, %edx; jmp compare");
ASM_FUNCTION(relay, "call onward; mov $5, %edx; ret");
ASM_FUNCTION(over_returns, "call relay; " READ);
ASM_FUNCTION(compare_for_jump, FORK("mov $6, %edx; ret"));
ASM_FUNCTION(over_jump, "call compare_for_jump; jmp 1f; int3; 1: " READ);
ASM_FUNCTION(compare_for_call, FORK("mov $7, %edx; ret"));
ASM_FUNCTION(call_to_call, "call compare_for_call; call read_flags; inc %rax; ret");

// In a library, this call goes through a stub.
ASM(".globl exported; .type exported, @function; exported: .cfi_startproc\n" FORK("mov $8, %edx; ret") "; .cfi_endproc");
ASM_FUNCTION(by_name, "push %rax; .cfi_adjust_cfa_offset 8; call exported@PLT; pop %rax; .cfi_adjust_cfa_offset -8\n" READ);

ASM_FUNCTION(switched, "mov %edi, %eax; and $1, %eax; lea 9f(%rip), %rdx; cmp %rsi, %rdi\n"
                       "movslq (%rdx,%rax,4), %rax; lea (%rdx,%rax), %rax; jmp *%rax\n"
                       "1: mov $1, %ecx; ret; 2: mov $2, %ecx; ret\n"
                       ".pushsection .rodata; .p2align 2; 9: .long 1b - 9b, 2b - 9b; .popsection");
ASM_FUNCTION(over_switch, "call switched; " READ);

// A jump into an unrolled run, at a label plus a stride.
ASM_FUNCTION(into_stride, "mov %edi, %eax; and $1, %eax; lea 1f(%rip), %rdx; lea (%rdx,%rax,8), %rdx\n"
                          FORK("jmp *%rdx") "; .p2align 3; 1: xor %eax, %eax; .p2align 3\n" READ);

u64 step(u64 i, int all) {
    u64 a = i % 5, b = all ? i % 3 : 2;
    u64 results[] = {into_call(a, b), into_nested_call(a, b), through_call(a, b), over_returns(a, b), over_jump(a, b),
                     call_to_call(a, b), by_name(a, b), over_switch(a, b), into_stride(a, b)};
    u64 hash = 0;
    for (unsigned at = 0; at < sizeof results / sizeof *results; at++) hash = mix(hash, results[at]);
    return hash;
}
