// `adr` and literal loads reach 1 MiB, so a copy needs other instructions. Literals lie in the text, where a stripped file
// has nothing to tell them from code.
//@ build gcc: gcc
//@ build stripped: gcc => strip
//@ build tiny-model: gcc -mcmodel=tiny => strip
//@ build relaxed: clang-22 -fuse-ld=lld => strip
//@ [tiny-model] code step: adr x
//@ [relaxed] input: objdump -d --no-addresses --no-show-raw-insn $FILE =~ nop; adr x
//@ moved: loads_from_pool
//@ pinned: holds_its_pool loads_vector
//@ hot: step
#include "support/fixture.h"

EXTERN HIDDEN u64 loads_from_pool(void), holds_its_pool(void), loads_vector(void);
ASM_FUNCTION(loads_from_pool,
             "ldr x0, .Lwide\n ldr w1, .Lnarrow\n ldrsw x2, .Lnarrow\n ldr x3, .Lunaligned\n adr x4, .Lwide\n"
             "ldr x4, [x4]\n add x0, x0, x1\n add x0, x0, x2\n eor x0, x0, x3\n add x0, x0, x4\n ret");
ASM_FUNCTION(loads_vector, "ldr d0, .Lwide\n fmov x0, d0\n ret");
// The words of this pool read as a call and a jump.
ASM_FUNCTION(holds_its_pool, "ldr x0, 1f\n ret\n1: bl loads_from_pool\n b loads_from_pool");
ASM(".p2align 4\n.Lwide: .quad 0x1122334455667788\n.Lnarrow: .word 0x80000001\n.Lunaligned: .quad 0x0123456789abcdef");

static u64 calls;

u64 step(u64 i, int all) {
    HOT();
    u64 *counter = &calls;
    OPAQUE(counter);
    return mix(loads_from_pool() + ++*counter, all ? holds_its_pool() + loads_vector() : i);
}
