// A descriptor tells the kernel where a sequence starts, ends and aborts to.
//@ build gcc: gcc
//@ build gcc-fixed-stripped: gcc -fno-pie -no-pie => strip
//@ input: readelf -SW $FILE =~ __rseq_cs
//@ code add_restartably: ud1 0x53053053
//@ pinned: add_restartably
//@ moved: step
#include "support/fixture.h"

#include <sys/rseq.h>

FUNCTION void add_restartably(u64 *counter, u64 amount) {
    struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    __asm__ volatile(
        ".pushsection __rseq_cs, \"aw\"; .balign 32\n"
        "3: .long 0, 0; .quad 1f, 2f - 1f, 4f; .popsection\n"
        "0: lea 3b(%%rip), %%rax; mov %%rax, %[descriptor]\n"
        "1: mov %[counter], %%rax; add %[amount], %%rax; mov %%rax, %[counter]\n"
        "2: jmp 5f\n"
        ".byte 0x0f, 0xb9, 0x3d; .long 0x53053053\n"
        "4: jmp 0b\n"
        "5:"
        : [descriptor] "=m"(area->rseq_cs), [counter] "+m"(*counter)
        : [amount] "r"(amount)
        : "rax", "cc");
}

u64 step(u64 i, int all) {
    static u64 counter;
    add_restartably(&counter, i + all);
    return counter;
}
