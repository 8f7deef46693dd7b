// A signal can come at any instruction. This steps through frameless paths, inlined callees, stubs and late calls
// with the trap flag, and unwinds from each step to a caller whose registers it knows.
//@ build gcc: gcc
//@ build clang: clang-22
//@ build frame-pointer: gcc -fno-omit-frame-pointer
//@ passes: frameless inline
//@ seeds: 4
#include "support/fixture.h"

#include <signal.h>

static u64 cells[16], steps, mistakes;
EXTERN HIDDEN u64 stepped(u64 key, int is_odd);
EXTERN HIDDEN u64 stepped_top;
u64 stepped_top;

FUNCTION u64 slow(u64 x) {
    u64 (*volatile measure)(const char *) = strlen;
    return measure("slow") + x;
}

// It keeps more values than there are free registers, so that some saves stay.
FUNCTION u64 inner(u64 a, u64 b, u64 c, int is_odd) {
    u64 p = cells[a % 16], q = cells[b % 16], r = cells[c % 16], s = p * q + a, t = q * r + b;
    if (__builtin_expect(is_odd, 0)) s += slow(t);
    cells[s % 16] = t;
    return p + q + r + s + t + a + b + c;
}

FUNCTION u64 middle(u64 key, int is_odd) { return inner(key, key + 1, 7, is_odd) + key; }

FUNCTION HIDDEN u64 outer(u64 key, int is_odd) { return middle(key, is_odd) ^ middle(key + 3, 0) ^ key; }

#define SAVE(name) "push %" #name "; .cfi_adjust_cfa_offset 8; .cfi_rel_offset " #name ", 0;"
#define RESTORE(name) "pop %" #name "; .cfi_adjust_cfa_offset -8; .cfi_restore " #name ";"
#define FLAGS(change) "pushf; .cfi_adjust_cfa_offset 8;" change ", (%rsp); popf; .cfi_adjust_cfa_offset -8;"

// Each register that a callee must keep holds its DWARF number. The call is indirect, so that it stays.
ASM_FUNCTION(stepped, SAVE(rbx) SAVE(rbp) SAVE(r12) SAVE(r13) SAVE(r14) SAVE(r15) SAVE(rax)
             "mov $3, %ebx; mov $6, %ebp; mov $12, %r12d; mov $13, %r13d; mov $14, %r14d; mov $15, %r15d;"
             "mov %rsp, stepped_top(%rip); lea outer(%rip), %r11;" FLAGS("orq $0x100") "call *%r11;"
             FLAGS("andq $~0x100") "pop %rcx; .cfi_adjust_cfa_offset -8; .cfi_restore rax;"
             RESTORE(r15) RESTORE(r14) RESTORE(r13) RESTORE(r12) RESTORE(rbp) RESTORE(rbx) "ret");

struct verdict {
    int has_registers, has_stack;
};

// The unwinder gives each frame's stack pointer. The last one that is not above `stepped_top` is that of `stepped`.
static _Unwind_Reason_Code check_frame(struct _Unwind_Context *context, void *argument) {
    struct verdict *verdict = argument;
    if (_Unwind_GetCFA(context) > stepped_top) {
        verdict->has_stack = _Unwind_GetCFA(context) == stepped_top + 64;
        return _URC_END_OF_STACK;
    }
    static const int kept[] = {3, 6, 12, 13, 14, 15};
    verdict->has_registers = 1;
    for (int at = 0; at < 6; at++) verdict->has_registers &= _Unwind_GetGR(context, kept[at]) == (u64)kept[at];
    return _URC_NO_REASON;
}

static void on_step(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    // The runtime of an instrumented file has no CFI.
    if (!_Unwind_FindEnclosingFunction((char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] + 1)) return;
    struct verdict verdict = {0, 0};
    _Unwind_Backtrace(check_frame, &verdict);
    mistakes += !(verdict.has_registers && verdict.has_stack);
    steps++;
}

u64 step(u64 i, int all) {
    if (!all || i >= 6) return outer(i, 0);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    slow(0);
    u64 before = steps, result = stepped(i, i % 2);
    CHECK(steps > before + 20 && mistakes == 0);
    return result;
}
