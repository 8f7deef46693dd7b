// In a file without unwind entries or symbols, a function that is shorter than a jump is followed by one that
// only an unusual pointer leads to: an unaligned one, one of 32 bits, or an offset.
//@ build packed: gcc -Os -fno-asynchronous-unwind-tables -fno-pie -no-pie -DPACKED => strip
//@ build narrow: gcc -Os -fno-asynchronous-unwind-tables -fno-pie -no-pie -DNARROW => strip
//@ build relative: gcc -Os -fno-asynchronous-unwind-tables -DRELATIVE => strip
//@ build wide: gcc -Os -fno-asynchronous-unwind-tables -DWIDE => strip
//@ hot: step
#include "support/fixture.h"

ASM(ENTRY(tiny) "mov %edi, %eax; ret" END(tiny) ENTRY(neighbour) "lea 1000(%rdi), %rax; ret" END(neighbour));
EXTERN HIDDEN u64 tiny(u64);
EXTERN HIDDEN const char record[];

#if defined PACKED
#define FIELD ".byte 1; .quad neighbour"
#define ADDRESS *(const u64 *)(record + 1)
#elif defined NARROW
#define FIELD ".long 1, neighbour"
#define ADDRESS (u64)((const unsigned *)record)[1]
#elif defined RELATIVE
#define FIELD ".long 1, neighbour - ."
#define ADDRESS (u64)record + 4 + ((const int *)record)[1]
#else
#define FIELD ".quad 1, neighbour - record"
#define ADDRESS (u64)record + ((const u64 *)record)[1]
#endif
__asm__(".pushsection .rodata; .p2align 3; record: " FIELD "; .popsection");

u64 step(u64 i, int all) {
    HOT();
    u64 (*volatile first)(u64) = tiny, (*second)(u64) = (void *)(ADDRESS);
    return first(i) + (all ? second(i) : 0);
}
