// Branches into instructions, so that two valid decodings overlap. glibc's allocator skips
// lock prefixes in this way.
//@ build gcc: gcc
//@ build gcc-stripped: gcc => strip
//@ code increment: je <increment\+0x5>; lock incq
//@ code constant: je <constant\+0x5>; mov
//@ pinned: constant
//@ moved: step increment exchange
//@ seeds: 3
#include "support/fixture.h"

HIDDEN u64 cell;

EXTERN void increment(u64 *counter, int threaded);
EXTERN u64 exchange(u64 expected, int threaded), constant(int skip);
ASM_FUNCTION(increment, "test %esi, %esi; je 1f; lock; 1: incq (%rdi); ret");
ASM_FUNCTION(exchange, "mov %rdi, %rax; lea 2(%rdi), %rdx; test %esi, %esi\n"
                       "je 1f; lock; 1: cmpxchg %rdx, cell(%rip)\n"
                       "jne 2f; add $1000, %rax; 2: ret");
// The immediate of the move is also `xor %eax, %eax; nop; nop`.
ASM_FUNCTION(constant, "test %edi, %edi; je 1f + 1; 1: mov $0x9090c031, %eax; ret");

u64 step(u64 i, int all) {
    increment(&i, all && i % 2);
    return exchange(i, all && i % 3) + constant(all && i % 5);
}
