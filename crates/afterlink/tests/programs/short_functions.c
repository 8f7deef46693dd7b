// Functions shorter than a jump, with no padding between them, called through pointers.
//@ build gcc: gcc -Os -falign-functions=1 -fcf-protection=none
//@ build gcc-fixed-stripped: gcc -Os -falign-functions=1 -fcf-protection=none -fno-pie -no-pie => strip
//@ input: objdump -d --no-addresses --no-show-raw-insn $FILE =~ <empty>:; ret; ; <zero>:; xor %eax,%eax; ret; ; <same>:
//@ moved: step
#include "support/fixture.h"

FUNCTION void empty(void) {}
FUNCTION u64 zero(u64 x) { return x & 0; }
FUNCTION u64 same(u64 x) { return x; }
FUNCTION u64 next(u64 x) { return x + 1; }

void (*volatile procedure)(void) = empty;
u64 (*volatile functions[])(u64) = {zero, next, same};

u64 step(u64 i, int all) {
    procedure();
    empty();
    return functions[i % (all ? 3 : 2)](i) + zero(i);
}
