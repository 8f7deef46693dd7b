// A late prologue and several epilogues. The processor traps after each instruction,
// and the handler must be able to unwind from there to a known caller.
//@ build gcc: gcc -Wl,-z,now
//@ build clang-frame-pointer-stripped: clang-22 -fno-omit-frame-pointer => strip
//@ code work: pop.*jmp <leaf>
//@ code work: pop %r\w+; ret
//@ [gcc] code work: ret.*push
//@ [gcc] input: readelf --debug-dump=frames $FILE =~ DW_CFA_remember_state
//@ moved: work leaf
//@ seeds: 4
#include "support/fixture.h"

#include <signal.h>

static void *known_caller;
static volatile u64 traps, lost;

static _Unwind_Reason_Code find_caller(struct _Unwind_Context *context, void *found) {
    *(int *)found |= (void *)_Unwind_GetIP(context) == known_caller;
    return _URC_NO_REASON;
}

static void on_trap(int signal) {
    int found = 0;
    _Unwind_Backtrace(find_caller, &found);
    traps += signal == SIGTRAP;
    lost += !found;
}

EXTERN void toggle_trap_flag(void);
ASM_FUNCTION(toggle_trap_flag, "pushf; .cfi_adjust_cfa_offset 8; xorl $0x100, (%rsp)\n"
                               "popf; .cfi_adjust_cfa_offset -8; ret");

FUNCTION u64 leaf(u64 x) {
    OPAQUE(x);
    return x * 3 + 1;
}

FUNCTION u64 work(u64 kind, u64 x) {
    if (kind == 0) return 1;
    u64 a = leaf(x);
    if (kind == 1) return leaf(a + x);
    u64 b = leaf(a);
    if (kind == 2) return a * b;
    for (u64 n = 0; n < kind; n++) b += leaf(b ^ a);
    return b + x;
}

u64 step(u64 i, int all) {
    if (i >= 10) return 0;
    known_caller = __builtin_return_address(0);
    signal(SIGTRAP, on_trap);
    u64 kind = i % (all ? 5 : 3);
    toggle_trap_flag();
    u64 result = work(kind, i);
    toggle_trap_flag();
    CHECK(traps > 0);
    CHECK(lost == 0);
    return result;
}
