// A loop starts two bytes into its function, where an entry patch would lie, and a
// block that training never runs branches there.
//@ build gcc: gcc
//@ build gcc-stripped: gcc => strip
//@ code digits: (<digits\+0x2>.*){2}
//@ moved: digits
//@ seeds: 3
#include "support/fixture.h"

EXTERN u64 digits(u64);
ASM_FUNCTION(digits, "xor %eax, %eax\n"
                     "1: inc %eax; cmp $1000, %rdi; ja 2f; shr %rdi; jnz 1b; ret\n"
                     "2: shr $3, %rdi; add $100, %eax; jmp 1b");

u64 (*volatile pointer)(u64) = digits;

u64 step(u64 i, int all) { return digits(all ? i * 977 : i) * pointer(all ? i * 131 : i); }
