// A realigned frame is described by expressions. Another routine's rules restore a
// state that they never saved.
//@ build gcc: gcc
//@ build gcc-fixed-stripped: gcc -fno-pie -no-pie => strip
//@ input: readelf --debug-dump=frames $FILE =~ DW_CFA_def_cfa_expression \(DW_OP_breg6
//@ hot: realigned
//@ pinned: unbalanced
//@ seeds: 3
#include "support/fixture.h"

// 0x0b is DW_CFA_restore_state.
EXTERN u64 unbalanced(u64);
ASM_FUNCTION(unbalanced, "lea 1(%rdi,%rdi,4), %rax; .cfi_escape 0x0b; add %rdi, %rax; ret");

FUNCTION u64 inspect(char *aligned, char *dynamic) {
    CHECK((u64)aligned % 64 == 0);
    return *aligned + *dynamic + stack_depth();
}

// The last argument is on the stack, so gcc needs a register that points at the old frame.
FUNCTION u64 realigned(u64 size, u64 b, u64 c, u64 d, u64 e, u64 f, u64 on_stack) {
    HOT();
    _Alignas(64) char aligned[64] = {b + c + d + e + f};
    char *dynamic = memset(__builtin_alloca(size), 1, size);
    if (size > 200) return inspect(aligned, dynamic + 200) * on_stack;
    return inspect(aligned, dynamic) + on_stack;
}

u64 step(u64 i, int all) { return realigned(1 + (all ? 2 * i : i), 1, 2, 3, 4, 5, unbalanced(i)); }
