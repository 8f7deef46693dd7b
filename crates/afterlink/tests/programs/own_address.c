// A routine calls the next instruction, pops the result, and adds a distance to it.
//@ build gcc: gcc
//@ build gcc-stripped: gcc => strip
//@ code lookup: call <lookup\+0x5>; pop %rax
//@ pinned: lookup
//@ moved: step
#include "support/fixture.h"

HIDDEN u64 primes[] = {2, 3, 5, 7};

EXTERN u64 lookup(u64);
ASM_FUNCTION(lookup, "call 1f; 1: .cfi_adjust_cfa_offset 8; pop %rax; .cfi_adjust_cfa_offset -8\n"
                     "add $primes - 1b, %rax; mov (%rax,%rdi,8), %rax; ret");

u64 step(u64 i, int all) { return lookup(i % (all ? 4 : 2)); }
