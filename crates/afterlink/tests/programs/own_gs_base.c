// The program sets the gs base for code that it generates or loads, and has no gs instruction itself.
//@ build gcc: gcc
#include "support/fixture.h"
#include <asm/prctl.h>
#include <sys/syscall.h>

u64 step(u64 i, int all) {
    if (i == 0) CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, malloc(4096)) == 0);
    return i * 3;
}
