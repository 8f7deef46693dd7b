// Flags cross a call through a pointer, where a test for the usual target would change them.
//@ build argument: gcc -DARGUMENT
//@ build argument-fixed-stripped: gcc -DARGUMENT -fno-pie -no-pie => strip
//@ build result: gcc -DRESULT
//@ build kept: gcc
//@ [argument result kept] moved: work usual
//@ seeds: 2
#include "support/fixture.h"

#define READ "mov $0, %eax; sets %al; setz %ah\n"
#define COMPARE "cmp %rsi, %rdi; jb 1f; mov $1, %ecx; ret; 1: mov $2, %ecx; ret"

#if defined ARGUMENT
ASM_FUNCTION(usual, READ "ret");
ASM_FUNCTION(rare, READ "inc %eax; ret");
ASM_FUNCTION(work, "cmp %rsi, %rdi; call *%rdx; add $1, %rax; ret");
#elif defined RESULT
ASM_FUNCTION(usual, COMPARE);
ASM_FUNCTION(rare, "xchg %rsi, %rdi\n" COMPARE);
ASM_FUNCTION(work, "call *%rdx\n" READ "ret");
#else
ASM_FUNCTION(usual, "mov $1, %ecx; ret");
ASM_FUNCTION(rare, "mov $2, %ecx; ret");
ASM_FUNCTION(work, "cmp %rsi, %rdi; call *%rdx\n" READ "ret");
#endif
EXTERN HIDDEN void usual(void), rare(void);
EXTERN u64 work(u64, u64, void (*)(void));

u64 step(u64 i, int all) { return work(i % 5, 2, all && i % 3 == 0 ? rare : usual); }
