// The program writes a jump over a function, as mocking libraries do. The address reaches the writer through
// memory, so only the program's ability to write its code is plain.
//@ build mprotect: gcc => strip
//@ build mprotect-fixed: clang-22 -fno-pie -no-pie => strip
//@ build no-plt: gcc -fno-plt
//@ build system-call: gcc -DSYSTEM_CALL
//@ build static: musl-gcc -static => strip
//@ build memory-file: gcc -DMEMORY_FILE
//@ moved: real step
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "support/fixture.h"

FUNCTION u64 real(u64 x) { return x * 0x1234567 + 1000; }
FUNCTION u64 twin(u64 x) { return x * 0x1234567 + 1000; }
FUNCTION u64 mock(u64 x) { return x & 1; }
FUNCTION u64 by_tail_call(u64 x) { return real(x + 1); }
FUNCTION u64 only_jumps(u64 x) { return real(x); }
// Nothing but a jump, which its own patch then covers. The section keeps the jump long.
FUNCTION __attribute__((section(".text.thunk"))) u64 thunk(u64 x) { return real(x); }
static u64 (*volatile hooks[])(u64) = {real, mock, thunk};

FUNCTION void install(int from, int to) {
    char *entry = (char *)hooks[from], jump[5] = {0xe9};
    int distance = (char *)hooks[to] - (entry + 5);
    memcpy(jump + 1, &distance, 4);
#ifdef MEMORY_FILE
    CHECK(pwrite(open("/proc/self/mem", O_RDWR), jump, 5, (u64)entry) == 5);
#else
#ifdef SYSTEM_CALL
    CHECK(!syscall(SYS_mprotect, (u64)entry & -4096, 8192, PROT_READ | PROT_WRITE | PROT_EXEC));
#else
    CHECK(!mprotect((void *)((u64)entry & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC));
#endif
    memcpy(entry, jump, 5);
#endif
}

u64 step(u64 i, int all) {
    if (all && i == 50) install(i - 50, all);
    return real(i) + twin(i) + by_tail_call(i) + only_jumps(i) + hooks[0](i) + hooks[2](i);
}
