// `loop` and `jrcxz` reach 127 bytes and have no longer form; `xbegin` hides an edge.
//@ build gcc: gcc
//@ code triangle: jrcxz.*loop
//@ code transaction: xbegin
//@ pinned: triangle transaction
//@ moved: step
#include "support/fixture.h"

EXTERN u64 triangle(u64), transaction(u64);
ASM_FUNCTION(triangle, "xor %eax, %eax; mov %rdi, %rcx; jrcxz 2f; 1: add %rcx, %rax; loop 1b; 2: ret");
// The argument is never negative, so this runs on processors without transactions.
ASM_FUNCTION(transaction, "mov %rdi, %rax; test %rdi, %rdi; jns 1f; xbegin 1f; xend; 1: ret");

u64 step(u64 i, int all) { return triangle(all ? i : i + 1) + transaction(i); }
