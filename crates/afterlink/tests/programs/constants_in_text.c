// Lookup tables after a routine's return: one with a symbol of its own, and one
// inside the routine's extent. Their bytes look like branches.
//@ build gcc: gcc
//@ build gcc-stripped: gcc => strip
//@ code inside: lea [^;]*<inside\+0x
//@ code outside: lea [^;]*<table>
//@ moved: outside step
#include "support/fixture.h"

#define TABLE ".byte 0xe8, 1, 0, 0, 0, 0xeb, 0xf0, 0x74, 0x02, 0xe9, 0xd0, 0xff, 0xff, 0xff, 0xc3, 6"

EXTERN u64 inside(u64), outside(u64);
ASM_FUNCTION(inside, "lea 1f(%rip), %rax; movzbl (%rax,%rdi), %eax; ret; 1: " TABLE);
ASM_FUNCTION(outside, "lea table(%rip), %rax; movzbl (%rax,%rdi), %eax; ret");
ASM(".type table, @object; table: " TABLE END(table));

u64 step(u64 i, int all) { return inside(i % (all ? 16 : 4)) * 256 + outside(i % (all ? 16 : 4)); }
