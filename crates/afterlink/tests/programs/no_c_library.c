// No C library, initialisers, finalizers or thread storage, and very few program headers.
//@ build static: gcc -nostdlib -static -fno-stack-protector
//@ build static-pie-lld-stripped: clang-22 -nostdlib -static-pie -fuse-ld=lld => strip
//@ input: readelf -SW $FILE !~ \.fini|\.init|\.tdata|\.interp
//@ moved: start collatz
#define OWN_MAIN
#include "support/fixture.h"

#include <sys/syscall.h>

ASM_FUNCTION(_start, ".cfi_undefined rip; mov 16(%rsp), %rdi; call start; hlt");

static inline void system_call(long number, long a, const void *b, long c) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
}

FUNCTION u64 collatz(u64 x) {
    u64 steps = 0;
    for (; x > 1; steps++) x = x % 2 ? 3 * x + 1 : x / 2;
    return steps;
}

FUNCTION void start(const char *argument) {
    char line[] = {'a' + collatz(*argument) % 26, '\n'};
    system_call(SYS_write, 1, line, sizeof line);
    system_call(SYS_exit, 0, NULL, 0);
}
