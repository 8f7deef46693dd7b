// Like gdb, the program can start `gprof`'s sampling on all its code. That names the bounds and reads nothing.
//@ build pie: gcc
//@ hot: step
#include "support/fixture.h"

#include <sys/gmon.h>

EXTERN HIDDEN char _start[], etext[];

u64 step(u64 i, int all) {
    HOT();
    if (all && i == 100) monstartup((u64)_start, (u64)etext);
    return i * 3;
}
