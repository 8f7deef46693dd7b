// The operand of an indirect call faults, and the signal handler throws. A probe or a test reads that operand first.
//@ build gcc: g++ -fnon-call-exceptions
//@ moved: invoke invoke_indexed
#include "support/fixture.h"

#include <signal.h>

struct Table { u64 (*action)(u64); };
static u64 twice(u64 x) { return 2 * x; }
static const Table table = {twice};

static void throw_signal(int signal) { throw signal; }

// GCC would load the pointer with an instruction of its own. The handler catches everything, and returns 99.
#define INVOKER(name, call) \
    EXTERN u64 name(u64, const Table *); \
    ASM_FUNCTION(name, ".cfi_personality 0x9b, DW.ref.__gxx_personality_v0; .cfi_lsda 0x1b, 9f\n" \
                       "0: push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset %rbx, -16\n" \
                       "1: " call "; 2: .cfi_remember_state; pop %rbx; .cfi_adjust_cfa_offset -8; ret\n" \
                       "3: .cfi_restore_state; mov %rax, %rdi; call __cxa_begin_catch@PLT; call __cxa_end_catch@PLT\n" \
                       "mov $99, %eax; jmp 2b\n" \
                       ".pushsection .gcc_except_table, \"a\"; .p2align 2; 9: .byte 0xff, 0x9b; .uleb128 8f - 7f\n" \
                       "7: .byte 1; .uleb128 6f - 5f; 5: .uleb128 1b - 0b, 2b - 1b, 3b - 0b, 1\n" \
                       "6: .byte 1, 0; .p2align 2; .long 0; 8: .popsection")

INVOKER(invoke, "call *(%rsi)");
// With an index, an operand on the stack can fault too.
INVOKER(invoke_indexed, "sub %rsp, %rsi; call *(%rsp, %rsi)");

u64 step(u64 i, int all) {
    struct sigaction action = {};
    action.sa_handler = throw_signal;
    action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    try {
        const Table *chosen = all && i % 7 == 0 ? nullptr : &table;
        return invoke(i, chosen) + invoke_indexed(i, chosen);
    } catch (int) {
        fail("the exception passed its handler");
    }
}
