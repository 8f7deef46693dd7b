// Code that runs without a stack between system calls, as a thread does once it has unmapped its own.
//@ build gcc: gcc
//@ moved: work
#include "support/fixture.h"

EXTERN u64 work(u64);
#define GET_PID "mov $39, %eax; syscall\n"
ASM_FUNCTION(work, "mov %rsp, %rdx; .cfi_def_cfa_register %rdx; xor %esp, %esp; test $1, %dil; jz 1f\n" GET_PID
                   "mov %rdx, %rsp; lea 1(%rdi), %rax; ret\n1: " GET_PID "mov %rdx, %rsp; lea 2(%rdi), %rax; ret");

u64 step(u64 i, int all) { return work(i); }
