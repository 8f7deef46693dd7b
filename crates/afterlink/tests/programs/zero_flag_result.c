// A hand-written helper answers in the zero flag, and its caller reads that one instruction later.
//@ build gcc: gcc
//@ moved: work is_even
//@ seeds: 2
#include "support/fixture.h"

ASM_FUNCTION(is_even, "test $1, %dil; jz 1f; mov $1, %ecx; ret\n1: mov $2, %ecx; ret");
ASM_FUNCTION(work, "call is_even; mov $0, %eax; setz %al; ret");
u64 work(u64);

u64 step(u64 i, int all) { return work(i) + 1; }
