// Where no other value can come, Clang indexes a table of bytes with a difference, and checks no bound.
//@ build gcc: gcc
//@ moved: pick
//@ passes: promote-cases
#include "support/fixture.h"

EXTERN HIDDEN u64 pick(const u64 *which, u64 x);
ASM_FUNCTION(pick,
             "adrp x8, .Loffsets\n add x8, x8, :lo12:.Loffsets\n ldr x12, [x0]\n sub x13, x12, #1\n"
             "adr x14, 1f\n ldrb w15, [x8, x13]\n add x14, x14, x15, lsl #2\n br x14\n"
             "1: add x1, x1, #7\n2: add x1, x1, #9\n3: add x0, x1, x12\n ret\n"
             ".pushsection .rodata\n.Loffsets: .byte 0, (2b - 1b) / 4, (3b - 1b) / 4\n.popsection");

u64 step(u64 i, int all) {
    u64 which = all || i % 20 == 0 ? 1 + i % 3 : 2;
    return pick(&which, i);
}
