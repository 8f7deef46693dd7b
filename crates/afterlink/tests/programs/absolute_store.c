// A store to a 64-bit absolute address can only take its value from the accumulator.
//@ build gcc: gcc -Os
//@ code work: movabs %rax,0x
//@ moved: work
#include "support/fixture.h"
#include <sys/mman.h>

#define CELL (*(volatile u64 *)0x100000000000)
volatile u64 a, b;

FUNCTION u64 work(u64 i) {
    u64 value;
    if (i & 1) FOUR_TIMES(a = b + i, b = a ^ i), value = 5;
    else if (i & 2) FOUR_TIMES(b = a - i, a = b * i), value = 7;
    else value = a / (b + 3);
    CELL = value;
    return 3;
}

u64 step(u64 i, int all) {
    if (i == 0) CHECK(mmap((void *)&CELL, 4096, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == &CELL);
    return work(i) + CELL;
}
